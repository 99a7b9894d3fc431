"""Stateful IR, against OpenVINO."""

import numpy as np
import pytest

import inferq
import inferq.openvino
from ir_support import CORE, EXACT, constant, openvino, ops, opset
from support import assert_same


@pytest.fixture
def path(tmp_path):
    """A running total that starts at 1, a count, and a cache that grows by each input."""
    x = ops.parameter([-1, 1, 4], np.float32, name="x")
    batch = ops.gather(ops.shape_of(x), np.int64([0]), 0)
    empty = ops.broadcast(constant(0.0), ops.concat([batch, constant([0, 4])], 0))
    variables = [("total", constant(np.ones((1, 4))), [1, 4]), ("cache", empty, [-1, -1, 4])]
    variables.append(("count", constant(0.0), []))
    reads = [
        opset(6).read_value(first, name, np.float32, shape) for name, first, shape in variables
    ]
    nexts = [
        reads[0] + ops.reduce_sum(x, np.int64([0])),
        ops.concat([reads[1], x], 1),
        reads[2] + constant(1.0),
    ]
    sinks = [opset(6).assign(value, v[0]) for value, v in zip(nexts, variables, strict=True)]
    result = ops.add(ops.relu(nexts[1] * nexts[0], name="scaled"), nexts[2])
    result.output(0).set_names({"y"})
    model = openvino.Model([ops.result(result)], sinks, [x], "stateful")
    openvino.save_model(model, tmp_path / "model.xml", compress_to_fp16=False)
    return tmp_path / "model.xml"


def compile_peer(path, batch=2):
    """OpenVINO cannot compile this model's cache with an open batch."""
    model = CORE.read_model(path)
    model.reshape([batch, 1, 4])
    return CORE.compile_model(model, "CPU", EXACT)


def converse(ov, compiled, frames):
    """Every result and state along a program that uses all there is."""
    first, second = compiled.create_infer_request(), compiled.create_infer_request()
    seen = [request.infer(x)["y"] for x in frames for request in (first, second, first)]
    states = {state.name: state for state in first.query_state()}
    seen += [states[name].state.data.copy() for name in ("total", "cache")]
    states["total"].state = ov.Tensor(frames[0][0].copy())
    first.start_async(frames[1])
    first.wait()
    seen += [first.results["y"], first.infer(frames[2])["y"]]
    second.reset_state()
    seen += [second.infer(x)["y"] for x in frames]
    return seen + [compiled(x)["y"] for x in frames]


def test_each_request_keeps_its_own_variables(path, rng):
    frames = rng.standard_normal((3, 2, 1, 4), np.float32)
    ours = inferq.openvino.compile_model(path)
    assert [port.any_name for port in ours.inputs + ours.outputs] == ["x", "y"]
    expected = converse(openvino, compile_peer(path), frames)
    assert_same(converse(inferq.openvino, ours, frames), expected)


def test_variables_survive_edits(path, rng):
    frames = rng.standard_normal((3, 2, 1, 4), np.float32)
    model = inferq.openvino.Core().read_model(path)
    model.reshape([2, 1, 4])
    model.add_outputs(("scaled", 0))
    ours, theirs = inferq.openvino.compile_model(model.clone()), compile_peer(path)
    assert len(ours.outputs) == 2
    assert {state.name for state in ours.query_state()} == {"total", "cache", "count"}
    assert_same([ours(x)["y"] for x in frames], [theirs(x)["y"] for x in frames])


@pytest.mark.parametrize(("device", "batch"), [("reference", 2), ("cpu", 1), ("cpu", 3)])
def test_elsewhere_the_caller_keeps_them(path, rng, device, batch):
    model, peer = inferq.load(path, device), compile_peer(path, batch)
    assert model.metadata["inferq.variable_count"] == "3"
    shapes = {"total": (0, 4), "cache": (0, 0, 4), "count": (0,)}
    states = {name: np.empty(shape, np.float32) for name, shape in shapes.items()}
    for x in rng.standard_normal((3, batch, 1, 4), np.float32):
        outputs = model(x=x, **states)
        states = {name: outputs[f"{name}.next"] for name in states}
        assert_same([outputs["y"]], [peer(x)["y"]])


@pytest.mark.parametrize("pairs", [None, {n: f"{n}.next" for n in ("total", "cache", "count")}])
def test_a_state_keeps_them_from_their_first_values_on(path, rng, pairs):
    model, peer = inferq.load(path), compile_peer(path)
    state, frames = model.state(pairs), rng.standard_normal((3, 2, 1, 4), np.float32)
    assert_same([model(x, state=state)["y"] for x in frames], [peer(x)["y"] for x in frames])
