"""The names that a page's Python samples may use without defining them."""

# ruff: noqa: F401
import asyncio
import multiprocessing
from pathlib import Path

import numpy as np

import inferq

model = inferq.load("demo/digits.onnx")
images = np.load("demo/images.npy")[:, None]
image = images[0]
inputs = {"image": image}
token = inferq.Token()
xml_bytes, bin_bytes = Path("model.xml").read_bytes(), Path("model.bin").read_bytes()
stream = np.ones((3, 1, 4), np.float32)


def callback(outputs, user_data, error):
    assert error is None


def serve():
    list(model.map(images))
