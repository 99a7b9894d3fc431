"""gunicorn forks its workers, here after it has loaded the model."""

import serving
import stages

PACKAGES = ("gunicorn", "fastapi")
PEER = "onnxruntime"
TOLERANCE = 1e-4
LAUNCH = "variable"


def load(folder):
    return serving.start(
        "gunicorn",
        "embedding_app:app",
        "--bind=fd://{fd}",
        "--workers=2",
        "--worker-class=uvicorn.workers.UvicornWorker",
        "--preload",
    )


if __name__ == "__main__":
    stages.main(load)
