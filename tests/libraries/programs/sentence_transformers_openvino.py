"""sentence-transformers exports a model to OpenVINO, and embeds sentences with it."""

import stages
from sentence_transformers import SentenceTransformer

PACKAGES = ("sentence-transformers", "optimum-intel")
PEER = "openvino"
TOLERANCE = 1e-4

WORDS = "the river rose overnight and the ferry stayed in the harbour until the wind had dropped "
TEXTS = [(WORDS * 4)[: 20 + 9 * i] for i in range(32)]


def prepare(folder):
    model = SentenceTransformer(
        "sentence-transformers/all-MiniLM-L6-v2", backend="openvino", model_kwargs={"export": True}
    )
    model.save_pretrained(str(folder / "model"))


def load(folder):
    options = {"ov_config": {"INFERENCE_PRECISION_HINT": "f32"}}
    model = SentenceTransformer(str(folder / "model"), backend="openvino", model_kwargs=options)
    return lambda: {"vectors": model.encode(TEXTS, batch_size=8)}


if __name__ == "__main__":
    stages.main(load, prepare)
