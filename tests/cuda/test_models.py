"""The benchmark's f32 models on a real GPU, against the CPU device."""

import numpy as np
import pytest

import inferq
import inferq.onnxruntime as ort
from bench import accuracy
from bench.models import model_path
from bench.workloads import WORKLOADS

MAIN = ["mobilenet-small", "yolo-decode", "minilm", "mobilenet", "resnet50"]
OTHERS = ["efficientnet-b0", "mobilenet-v3", "unet", "yolo-detector", "vit-b1", "cross-encoder-b16"]
REPEATS = 40


def compare(path, feeds):
    gpu, cpu = inferq.load(path, "cuda"), inferq.load(path)
    expected = [list(cpu(feed)) for feed in feeds]
    launched = [list(gpu(feed)) for feed in feeds]
    assert accuracy.relative_error(launched, expected) < accuracy.F32_ERROR
    # On every lane, and from graphs.
    for outputs in gpu.map(feeds[:1] * REPEATS):
        for output, same in zip(outputs, launched[0], strict=True):
            np.testing.assert_array_equal(output, same)


@pytest.mark.parametrize("name", MAIN + OTHERS)
def test_onnx(name):
    compare(model_path(WORKLOADS[name].file), WORKLOADS[name].feeds())


@pytest.mark.parametrize("name", MAIN)
def test_ir(name):
    compare(model_path(f"{name}-fp16.xml"), WORKLOADS[name].feeds())


def test_onnxruntime_provider():
    path, (feed,) = model_path("mobilenet-small.onnx"), WORKLOADS["mobilenet-small"].feeds()
    session = ort.InferenceSession(path, providers=["CUDAExecutionProvider"])
    assert session.get_providers()[0] == "CUDAExecutionProvider"
    np.testing.assert_array_equal(session.run(None, feed)[0], inferq.load(path, "cuda")(feed)[0])
