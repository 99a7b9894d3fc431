"""uvicorn spawns its workers."""

import serving
import stages

PACKAGES = ("uvicorn", "fastapi")
PEER = "onnxruntime"
TOLERANCE = 1e-4
LAUNCH = "variable"


def load(folder):
    return serving.start("uvicorn", "embedding_app:app", "--fd={fd}", "--workers=2")


if __name__ == "__main__":
    stages.main(load)
