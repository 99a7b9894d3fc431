"""sentence-transformers exports MiniLM for its ONNX back end, and embeds sentences."""

import stages
from sentence_transformers import SentenceTransformer
from sentences import SENTENCES

PACKAGES = ("sentence-transformers", "optimum-onnx")
PEER = "onnxruntime"
TOLERANCE = 1e-4

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def prepare(folder):
    model = SentenceTransformer(MODEL, backend="onnx", model_kwargs={"export": True})
    model.save_pretrained(str(folder))


def load(folder):
    model = SentenceTransformer(str(folder), backend="onnx")
    return lambda: {"embeddings": model.encode(SENTENCES * 8)}


if __name__ == "__main__":
    stages.main(load, prepare)
