"""ultralytics exports YOLO11n to ONNX, and detects objects in its sample images."""

import stages
import yolo

PACKAGES = ("ultralytics",)
PEER = "onnxruntime"
TOLERANCE = 1e-3


def prepare(folder):
    yolo.export(folder, format="onnx")


def load(folder):
    return yolo.load(folder / "yolo.onnx")


if __name__ == "__main__":
    stages.main(load, prepare)
