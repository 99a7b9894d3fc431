"""Outputs in the caller's arrays."""

import numpy as np
import pytest
from onnx.helper import make_node

import inferq
from support import assert_same, make_model

F32 = np.float32
NODES = [make_node("Transpose", ["x"], ["t"]), make_node("MatMul", ["x", "t"], ["p"])]
SOURCE = make_model(NODES, {"x": np.zeros((1, 1), F32)}, ["t", "p"], shapes={"x": ["m", "n"]})


@pytest.fixture(params=["cpu", "reference", "cpu,cpu"])
def model(request):
    return inferq.load(SOURCE, request.param)


@pytest.fixture(params=["blocking", "queued"])
def run(request, model):
    if request.param == "queued":
        return lambda x, out: model.submit(x, out=out).result()
    return lambda x, out: model(x, out=out)


@pytest.fixture
def x(rng):
    return rng.integers(-9, 9, (37, 37)).astype(F32)


@pytest.mark.parametrize("offset", [1, 4, 20, 64])
def test_memory_of_any_alignment_is_filled_and_nothing_around_it(run, x, offset):
    memory = np.full((2, x.nbytes + 256), 0xAB, np.uint8)
    t, p = (row[offset : offset + x.nbytes].view(F32).reshape(x.shape) for row in memory)
    outputs = run(x, (t, p))
    assert outputs[0] is t and outputs["p"] is p
    assert_same([t, p], [x.T, x @ x.T])
    assert (np.delete(memory, np.s_[offset : offset + x.nbytes], 1) == 0xAB).all()


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize("name", ["t", "p"])
def test_an_output_may_overlap_an_input(run, x, name, shift):
    rows = np.vstack([x, x])
    outputs = run(rows[: len(x)], {name: rows[shift : shift + len(x)]})
    assert_same(list(outputs), [x.T, x @ x.T])


def test_an_empty_output(run):
    t = np.empty((3, 0), F32)
    assert run(np.empty((0, 3), F32), t)[0] is t


def test_a_wrong_array_fails_before_any_is_written(run, x):
    t = np.zeros_like(x)
    for out, match in [
        ((t, x[1:].copy()), r'"p" has the shape \[36,37\] but the result is \[37,37\]'),
        ((t, x.astype(np.float64)), "it is f64 but the result is f32"),
        ((t, t[1:]), 'outputs "t" and "p" overlaps'),
        ((t, x.copy().T), "writable, row-major"),
        ((t, np.broadcast_to(x, x.shape)), "writable, row-major"),
        ((t, None, None), "out has 3 arrays"),
        ({"t": t, "q": t}, "no output 'q'"),
    ]:
        with pytest.raises(inferq.InvalidArgumentError, match=match):
            run(x, out)
    assert not t.any()


def test_the_cpu_makes_no_tensor_for_it():
    nodes = [make_node("Neg", ["x"], ["y"])]
    x = np.ones(1 << 22, F32)
    model, y = inferq.load(make_model(nodes, {"x": x}, ["y"])), np.empty_like(x)
    inferq.set_memory_limit(inferq.memory_held() + x.nbytes // 2)
    try:
        model(x, out=y)
    finally:
        inferq.set_memory_limit(None)
    assert (y == -1).all()


def test_beside_a_state(model, x):
    state, p = model.state({"x": "t"}), np.empty_like(x)
    state["x"] = x
    with pytest.raises(inferq.InvalidArgumentError, match="the state takes this output"):
        model(state=state, out={"t": p})
    with pytest.raises(inferq.InvalidArgumentError, match="has the shape"):
        model(state=state, out=p[1:])
    model(state=state, out=p)
    assert_same([p, state["x"]], [x @ x.T, x.T])
