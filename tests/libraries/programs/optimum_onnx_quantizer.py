"""optimum-onnx exports a reranker, quantizes it with ORTQuantizer and runs the result."""

import reranking
import stages

PACKAGES = ("optimum-onnx",)
PEER = "onnxruntime"
# Rounding activations to 8 bits magnifies tiny differences. ONNX Runtime's own score of the best
# answer moves by 5% of the largest score when the norms' weights change by 1e-5.
TOLERANCE = 6e-2


def prepare(folder):
    from optimum.onnxruntime import AutoQuantizationConfig, ORTQuantizer

    config = AutoQuantizationConfig.avx2(is_static=False, per_channel=True)
    model = reranking.export()
    ORTQuantizer.from_pretrained(model).quantize(config, folder)


def load(folder):
    return reranking.load(folder, "model_quantized.onnx")


if __name__ == "__main__":
    stages.main(load, prepare)
