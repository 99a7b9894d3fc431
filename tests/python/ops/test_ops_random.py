"""Seeded random operators are streams, and Dropout trains."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import helper

import inferq
from support import DEVICES, make_model, operator_model

HALVES = {"x": np.full((1, 64), 0.5, np.float32)}
NODES = {
    "RandomNormal": ([], {"seed": 3.0, "shape": [64]}),
    "RandomUniform": ([], {"seed": 0.0, "shape": [64]}),
    "RandomNormalLike": (["x"], {"seed": 3.0}),
    "RandomUniformLike": (["x"], {"seed": 3.0}),
    "Bernoulli": (["x"], {"seed": 3.0}),
    "Multinomial": (["x"], {"seed": 3.0, "sample_size": 64}),
    "Dropout": (["x", "", "training"], {"seed": 3}),
}


def seeded(op):
    sources, attributes = NODES[op]
    node = helper.make_node(op, sources, ["y"], **attributes)
    return make_model([node], HALVES, ["y"], {"training": True})


def draws(source, count, **options):
    model = inferq.load(source, **options)
    return [model(HALVES)[0].tobytes() for _ in range(count)]


@pytest.mark.parametrize("op", NODES)
def test_a_seed_gives_every_model_the_same_stream(op):
    source = seeded(op)
    first = draws(source, 4)
    assert len(set(first)) == 4
    assert draws(source, 4) == first


def test_threads_share_one_stream():
    source = seeded("RandomUniformLike")
    model = inferq.load(source)
    with ThreadPoolExecutor(4) as threads:
        drawn = threads.map(lambda _: model(HALVES)[0].tobytes(), range(200))
    assert sorted(drawn) == sorted(draws(source, 200, device="reference"))


@pytest.mark.parametrize("device", DEVICES)
def test_iterations_and_runs_continue_the_stream(device):
    text = """<ir_version: 10, opset_import: ["" : 21]> g (int64 n) => (float[?,64] rows) {
        rows = Loop(n, "") <body = b (int64 i, bool c) => (bool d, float[64] row) {
            d = Identity(c)
            row = RandomNormal<seed = 3.0, shape = [64]>() }> }"""
    model = inferq.load(onnx.parser.parse_model(text).SerializeToString(), device=device)
    rows = [row.tobytes() for count in (3, 2) for row in model(np.array(count))[0]]
    assert rows == draws(seeded("RandomNormal"), 5, device=device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("ratio", "training"), [(0.75, True), (None, True), (0.75, False)])
def test_dropout(rng, device, dtype, ratio, training):
    data = rng.standard_normal((100, 200)).astype(dtype)
    operands = [data, ratio and np.float32(ratio), np.array(training)]
    source, inputs = operator_model("Dropout", operands, outputs=2, seed=1)
    result, mask = inferq.load(source, device=device)(inputs).values()
    share = 1 - (ratio or 0.5) if training else 1
    assert (result.dtype, mask.dtype) == (dtype, bool)
    assert abs(mask.mean() - share) < 0.02
    np.testing.assert_array_equal(result, data * mask / share)
