"""ultralytics exports YOLO11n to OpenVINO's format, and detects objects in its sample images.

The weights are seeded random numbers, so the boxes mean nothing.
"""

import numpy as np
import openvino as ov
import stages
import torch
from ultralytics import ASSETS, YOLO

PACKAGES = ("ultralytics",)
PEER = "openvino"
TOLERANCE = 1e-3

IMAGES = [ASSETS / "bus.jpg", ASSETS / "zidane.jpg"]


class FullPrecisionCore(ov.Core):
    """ultralytics has no setting for the precision, which on some CPUs is bf16."""

    def __init__(self):
        super().__init__()
        self.set_property("CPU", {"INFERENCE_PRECISION_HINT": "f32"})


def prepare(folder):
    torch.manual_seed(0)
    yolo = YOLO("yolo11n.yaml")
    # Without statistics of their own inputs, the normalizations let every signal fade.
    for module in yolo.model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        yolo.model.train()(torch.rand(2, 3, 320, 320))
    yolo.save(folder / "yolo.pt")
    YOLO(folder / "yolo.pt").export(format="openvino")


def load(folder):
    ov.Core = FullPrecisionCore
    yolo = YOLO(folder / "yolo_openvino_model", task="detect")

    def work():
        found = [yolo.predict(image, conf=1e-4, max_det=10, verbose=False)[0] for image in IMAGES]
        return {
            "boxes": np.concatenate([each.boxes.xyxy for each in found]),
            "scores": np.concatenate([each.boxes.conf for each in found]),
            "classes": [each.boxes.cls.tolist() for each in found],
        }

    return work


if __name__ == "__main__":
    stages.main(load, prepare)
