"""RapidOCR finds, turns and reads lines of text with its OpenVINO engine."""

import cv2
import numpy as np
import stages
from rapidocr import EngineType, RapidOCR

PACKAGES = ("rapidocr",)
PEER = "openvino"
TOLERANCE = 1e-3

LINES = ["Ferry to the islands", "Departs 07:45, pier 3", "Return fare 18.60 EUR"]


def load(folder):
    page = np.full((480, 640, 3), 255, np.uint8)
    for row, line in enumerate(LINES):
        cv2.putText(page, line, (20, 90 + 120 * row), cv2.FONT_HERSHEY_SIMPLEX, 1.2, (0, 0, 0), 2)
    engines = {f"{stage}.engine_type": EngineType.OPENVINO for stage in ("Det", "Cls", "Rec")}
    reader = RapidOCR(params=engines)

    def work():
        result = reader(page)
        return {"texts": result.txts, "boxes": result.boxes, "scores": np.array(result.scores)}

    return work


if __name__ == "__main__":
    stages.main(load)
