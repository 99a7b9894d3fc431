"""Chroma embeds documents and a question with its default model, and finds the nearest."""

import shutil
from pathlib import Path

import chromadb
import numpy as np
import stages
from chromadb.utils.embedding_functions import ONNXMiniLM_L6_V2
from huggingface_hub import snapshot_download

PACKAGES = ("chromadb",)
PEER = "onnxruntime"
TOLERANCE = 1e-4

DOCUMENTS = [
    "The ferry leaves the harbour at seven.",
    "Knead the dough until it no longer sticks to the bowl.",
    "A comet's tail always points away from the sun.",
    "The goalkeeper saved two penalties in the final.",
]


def prepare(folder):
    """Chroma keeps its model on a server of its own. The hub has the same one."""
    names = ["onnx/model.onnx", "config.json", "*token*.json", "vocab.txt"]
    snapshot = snapshot_download("Xenova/all-MiniLM-L6-v2", allow_patterns=names)
    target = folder / "onnx"
    target.mkdir(exist_ok=True)
    for name in names:
        for file in Path(snapshot).glob(name):
            shutil.copy(file, target)


def load(folder):
    ONNXMiniLM_L6_V2.DOWNLOAD_PATH = folder
    client = chromadb.EphemeralClient(chromadb.Settings(anonymized_telemetry=False))

    def work():
        collection = client.create_collection("notes")
        collection.add(ids=[str(i) for i in range(len(DOCUMENTS))], documents=DOCUMENTS)
        found = collection.query(query_texts=["How do I make bread?"], n_results=3)
        embeddings = collection.get(include=["embeddings"])["embeddings"]
        client.delete_collection("notes")
        return {
            "documents": found["documents"],
            "distances": np.array(found["distances"]),
            "embeddings": embeddings,
        }

    return work


if __name__ == "__main__":
    stages.main(load, prepare)
