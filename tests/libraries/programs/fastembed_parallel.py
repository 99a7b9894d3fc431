"""fastembed embeds sentences in two worker processes, and only they load the model."""

import numpy as np
import stages
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from sentences import SENTENCES

PACKAGES = ("fastembed",)
PEER = "onnxruntime"
TOLERANCE = 1e-4

MODEL = "Xenova/all-MiniLM-L6-v2"


def load(folder):
    TextEmbedding.add_custom_model(MODEL, PoolingType.MEAN, True, ModelSource(hf=MODEL), dim=384)
    model = TextEmbedding(MODEL, cache_dir=str(folder), lazy_load=True)
    texts = [f"{number}. {text}" for number in range(64) for text in SENTENCES]
    return lambda: {"embeddings": np.array(list(model.embed(texts, batch_size=32, parallel=2)))}


if __name__ == "__main__":
    stages.main(load)
