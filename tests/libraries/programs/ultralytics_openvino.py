"""ultralytics exports YOLO11n to OpenVINO's format, and detects objects in its sample images."""

import openvino as ov
import stages
import yolo

PACKAGES = ("ultralytics",)
PEER = "openvino"
TOLERANCE = 1e-3


class FullPrecisionCore(ov.Core):
    """ultralytics has no setting for the precision, which on some CPUs is bf16."""

    def __init__(self):
        super().__init__()
        self.set_property("CPU", {"INFERENCE_PRECISION_HINT": "f32"})


def prepare(folder):
    yolo.export(folder, format="openvino")


def load(folder):
    ov.Core = FullPrecisionCore
    return yolo.load(folder / "yolo_openvino_model")


if __name__ == "__main__":
    stages.main(load, prepare)
