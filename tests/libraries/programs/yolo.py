"""YOLO11n on ultralytics. Its weights are seeded random numbers, so the boxes mean nothing."""

import cv2
import numpy as np
import torch
from ultralytics import ASSETS, YOLO
from ultralytics.data.augment import LetterBox

IMAGES = [ASSETS / "bus.jpg", ASSETS / "zidane.jpg"]


def export(folder, **options):
    torch.manual_seed(0)
    yolo = YOLO("yolo11n.yaml")
    # Without statistics of their own inputs, the normalizations let signals fade or saturate.
    for module in yolo.model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    pictures = np.stack([LetterBox()(image=cv2.imread(str(path))) for path in IMAGES])
    with torch.no_grad():
        yolo.model.train()(torch.from_numpy(pictures).flip(3).permute(0, 3, 1, 2) / 255)
    yolo.save(folder / "yolo.pt")
    YOLO(folder / "yolo.pt").export(**options)


def load(path):
    yolo = YOLO(path, task="detect")

    def work():
        found = [yolo.predict(image, conf=1e-4, max_det=10, verbose=False)[0] for image in IMAGES]
        return {
            "boxes": np.concatenate([each.boxes.xyxy for each in found]),
            "scores": np.concatenate([each.boxes.conf for each in found]),
            "classes": [each.boxes.cls.tolist() for each in found],
        }

    return work
