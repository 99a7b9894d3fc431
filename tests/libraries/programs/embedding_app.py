"""A web application that embeds sentences, for the servers' workers to import."""

import os

import numpy as np
import onnxruntime
from fastapi import FastAPI
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"

# Each worker has one core's share.
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"), options)
tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
tokenizer.no_padding()
app = FastAPI()


@app.get("/embed")
def embed(text: str):
    ids = np.array([tokenizer.encode(text).ids])
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    return {"worker": os.getpid(), "vector": session.run(None, feed)[0][0].mean(0).tolist()}
