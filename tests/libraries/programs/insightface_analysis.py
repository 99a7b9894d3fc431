"""insightface detects, aligns and embeds the faces in its sample image. See face_models.py."""

import numpy as np
import stages
from insightface.app import FaceAnalysis
from insightface.data import get_image

PACKAGES = ("insightface",)
PEER = "onnxruntime"
# The aligned crops are rounded to bytes, so a last bit of a landmark can change some pixels.
TOLERANCE = 5e-3


def prepare(folder):
    import face_models

    face_models.export(folder, get_image("t1"))


def load(folder):
    analysis = FaceAnalysis(str(folder), root=str(folder))
    analysis.prepare(ctx_id=-1, det_size=(640, 640))
    image = get_image("t1")

    def work():
        faces = analysis.get(image, max_num=6)
        keys = ("bbox", "kps", "det_score", "embedding")
        return {key: np.array([face[key] for face in faces]) for key in keys}

    return work


if __name__ == "__main__":
    stages.main(load, prepare)
