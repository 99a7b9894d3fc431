"""Requests that a device joins, from Python and from the command."""

import os

import numpy as np
import pytest
from onnx import parser

import inferq
from command_support import COMMAND, command
from encoders import WORDS, Encoder
from support import assert_same

MODULE = os.environ.get("INFERQ_TEST_GPU", COMMAND.parent / "tests/c/libhost_gpu.so")
PROVIDER = "ort:cpu(batch=32,lanes=1)"
GPU = inferq.device("cuda", library=MODULE, lanes=1, fallback="needed")
DEVICES = [PROVIDER, "ort:cpu(batch=32,lanes=1,isolate=0)", GPU]
on_each_device = pytest.mark.parametrize("device", DEVICES, ids=["helper", "provider", "cuda"])
ROWS = np.arange(48, dtype=np.float32).reshape(24, 1, 2)


def parse(text):
    header = '<ir_version: 9, opset_import: ["": 19, "com.microsoft": 1]>'
    return parser.parse_model(header + text).SerializeToString()


def until_joined(model, burst):
    """Repeats a burst of requests, which checks its own results, until some have shared a run."""
    for _ in range(200):
        burst()
        (report,) = model.devices()
        if report.requests > report.runs + 8:
            return
    pytest.fail(f"requests are not joined: {report}")


@on_each_device
def test_each_request_keeps_its_state_and_its_memory(device):
    text = """g (float[n,2] x, float[n,2] total) => (float[n,2] y, float[n,2] next) {
        next = Add(total, x)
        y = Neg(next)
    }"""
    model = inferq.load(parse(text), device)

    def burst():
        states = [model.state({"total": "next"}) for _ in ROWS]
        outs = np.zeros_like(ROWS)
        for state, row in zip(states, ROWS, strict=True):
            state["total"] = 100 * row
        for step in 1, 2:
            jobs = zip(ROWS, states, outs, strict=True)
            futures = [model.submit(x, state=state, out={"y": out}) for x, state, out in jobs]
            for future in futures:
                future.result()
            np.testing.assert_array_equal(outs, -(100 + step) * ROWS)

    until_joined(model, burst)


@on_each_device
def test_fed_defaults_stay_with_their_requests(device):
    text = "g (float[n,2] x, float[2] w = {2, 2}) => (float[n,2] y) { y = Mul(x, w) }"
    model = inferq.load(parse(text), device)
    weights = [None, np.float32([3, 3]), np.float32([4, 5])] * 8

    def burst():
        jobs = list(zip(ROWS, weights, strict=True))
        futures = [model.submit({"x": x} if w is None else {"x": x, "w": w}) for x, w in jobs]
        for (x, w), future in zip(jobs, futures, strict=True):
            np.testing.assert_array_equal(future.result()[0], x * (2 if w is None else w))

    until_joined(model, burst)


@on_each_device
def test_texts_of_different_lengths_are_joined(device):
    serialized = Encoder(head="masked mean").serialize()
    model, oracle = inferq.load(serialized, device), inferq.load(serialized, "reference")
    random = np.random.default_rng(0)
    texts = [
        [random.integers(0, WORDS, (1, length)), np.ones((1, length), np.int64)]
        for length in range(2, 18)
    ]
    texts[5][1][0, 3:] = 0
    expected = [list(oracle(text)) for text in texts]

    def burst():
        futures = [model.submit(text) for text in texts]
        for future, outputs in zip(futures, expected, strict=True):
            assert_same(list(future.result()), outputs, atol=1e-4)

    until_joined(model, burst)


@pytest.mark.parametrize(
    ("text", "obstacle"),
    [
        ("g (float[n,2] x) => (float[n,2] y) { y = Softmax<axis = 0>(x) }", "Softmax"),
        ("g (float[1,2] x) => (float[1,2] y) { y = Neg(x) }", "batch"),
        (
            "g (float[n,2] x) => (float[n,1,2] y) { y = com.microsoft.UnfoldTensor<size = 2>(x) }",
            "cannot read the model's nodes",
        ),
    ],
)
def test_a_model_without_a_proof_runs_apart_and_says_why(text, obstacle):
    model, alone = inferq.load(parse(text), PROVIDER), inferq.load(parse(text), "ort:cpu")
    for row, future in [(row, model.submit(row)) for row in ROWS]:
        assert_same(list(future.result()), list(alone(row)))
    (report,) = model.devices()
    assert (report.batch, report.runs, report.requests) == (1, len(ROWS), len(ROWS))
    assert obstacle in report.batch_obstacle
    assert alone.devices()[0].batch_obstacle is None


@pytest.mark.parametrize("words", [("check",), ("profile", "--seconds", "0.01")])
def test_the_command_says_whether_requests_are_joined(words, tmp_path):
    path = tmp_path / "model.onnx"
    for axis, verdict in (1, "joins up to 5 requests"), (0, "cannot join requests: node"):
        path.write_bytes(
            parse(f"g (float[n,2] x) => (float[n,2] y) {{ y = Softmax<axis = {axis}>(x) }}")
        )
        assert f"cpu(batch=5) {verdict}" in command(*words, path, "--device", "cpu(batch=5)")
    assert "batching  " not in command(*words, path)
