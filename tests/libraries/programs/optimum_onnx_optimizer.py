"""optimum-onnx exports a reranker, fuses its layers with ORTOptimizer and runs the result."""

import reranking
import stages

PACKAGES = ("optimum-onnx",)
PEER = "onnxruntime"
TOLERANCE = 1e-4


def prepare(folder):
    from optimum.onnxruntime import AutoOptimizationConfig, ORTOptimizer

    model = reranking.export()
    ORTOptimizer.from_pretrained(model).optimize(AutoOptimizationConfig.O2(), folder)


def load(folder):
    return reranking.load(folder, "model_optimized.onnx")


if __name__ == "__main__":
    stages.main(load, prepare)
