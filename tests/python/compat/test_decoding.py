"""Decoders that keep their KV caches as the peers' programs do, beside those peers."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import inferq
import inferq.onnxruntime
import inferq.openvino
from ir_support import CORE, EXACT, constant, openvino, ops, opset

HEADS, SHARED, SIZE, ROOM = 4, 2, 16, 160
WIDTH = HEADS * SIZE
PARTS = ("key", "value")
COUNTS = [61, 1, 1, 1, 1, 1]


def grouped_model(rng, window):
    """Four-bit layers for the queries, keys and values, and GroupQueryAttention."""
    angles = np.outer(np.arange(ROOM), 0.7 ** np.arange(SIZE // 2)).astype(np.float32)
    constants, nodes = {"cos": np.cos(angles), "sin": np.sin(angles)}, []
    for name, heads in (("q", HEADS), ("k", SHARED), ("v", SHARED)):
        columns = heads * SIZE
        constants[f"{name}.levels"] = rng.integers(0, 256, (columns, WIDTH // 32, 16), np.uint8)
        constants[f"{name}.scales"] = rng.random(columns * WIDTH // 32, np.float32) / 20
        sizes = {"K": WIDTH, "N": columns, "bits": 4, "block_size": 32}
        inputs = ["x", f"{name}.levels", f"{name}.scales"]
        nodes.append(
            helper.make_node("MatMulNBits", inputs, [name], domain="com.microsoft", **sizes)
        )
    nodes.append(
        helper.make_node(
            "GroupQueryAttention",
            ["q", "k", "v", "past.key", "past.value", "last", "total", "cos", "sin"],
            ["y", "present.key", "present.value"],
            domain="com.microsoft",
            num_heads=HEADS,
            kv_num_heads=SHARED,
            do_rotary=1,
            local_window_size=window,
        )
    )
    port, f32, i32 = helper.make_tensor_value_info, onnx.TensorProto.FLOAT, onnx.TensorProto.INT32
    inputs = [port("x", f32, ["batch", "count", WIDTH]), port("last", i32, ["batch"])]
    inputs += [port("total", i32, [])]
    inputs += [port(f"past.{part}", f32, ["batch", SHARED, "room", SIZE]) for part in PARTS]
    outputs = [port(name, f32, None) for name in nodes[-1].output]
    tensors = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "decoder", inputs, outputs, tensors)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def decode_in_one_buffer(ort, model, steps):
    """The second sequence's prompt is padded at its end."""
    session = ort.InferenceSession(model, providers=["CPUExecutionProvider"])
    caches = [
        ort.OrtValue.ortvalue_from_numpy(np.zeros((2, SHARED, ROOM, SIZE), np.float32))
        for _ in PARTS
    ]
    lengths, seen = np.int32([0, -20]), []
    for x in steps:
        lengths = lengths + np.int32(x.shape[1])
        binding = session.io_binding()
        feed = {"x": x, "last": lengths - 1, "total": np.array(lengths[0])}
        for name, value in feed.items():
            binding.bind_cpu_input(name, value)
        binding.bind_output("y")
        for part, cache in zip(PARTS, caches, strict=True):
            binding.bind_ortvalue_input(f"past.{part}", cache)
            binding.bind_ortvalue_output(f"present.{part}", cache)
        session.run_with_iobinding(binding)
        y = binding.get_outputs()[0].numpy()
        for item, length in enumerate(lengths):
            seen += [y[item, :length].copy()]
            seen += [cache.numpy()[item, :, :length].copy() for cache in caches]
    return seen


def assert_close(ours, theirs):
    for own, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(own, other, rtol=0, atol=2e-5, strict=True)


@pytest.mark.parametrize("window", [-1, 9])
def test_past_and_present_in_one_buffer(rng, window):
    onnxruntime.disable_telemetry_events()
    model = grouped_model(rng, window)
    steps = [rng.standard_normal((2, count, WIDTH), np.float32) for count in COUNTS]
    expected = decode_in_one_buffer(onnxruntime, model, steps)
    assert_close(decode_in_one_buffer(inferq.onnxruntime, model, steps), expected)


@pytest.fixture
def stateful(tmp_path):
    parts = [ops.parameter([-1, SHARED, -1, SIZE], np.float32, name=name) for name in "qkv"]
    beams = ops.parameter([-1], np.int32, name="beam_idx")
    batch = ops.gather(ops.shape_of(parts[0]), np.int64([0]), 0)
    caches, sinks = [], []
    for name, added in zip(PARTS, parts[1:], strict=True):
        empty = ops.broadcast(constant(0.0), ops.concat([batch, constant([SHARED, 0, SIZE])], 0))
        past = opset(6).read_value(empty, name, np.float32, [-1, SHARED, -1, SIZE])
        caches.append(ops.concat([ops.gather(past, beams, 0), added], 2))
        sinks.append(opset(6).assign(caches[-1], name))
    y = ops.scaled_dot_product_attention(parts[0], *caches)
    model = openvino.Model([ops.result(y)], sinks, [*parts, beams], "decoder")
    openvino.save_model(model, tmp_path / "model.xml", compress_to_fp16=False)
    return tmp_path / "model.xml"


def search(ov, compiled, steps):
    """Midway it reads the caches, and goes on from their first rows."""
    request, seen = compiled.create_infer_request(), []
    for index, feed in enumerate(steps):
        seen.append(request.infer(feed)[0].copy())
        for state in sorted(request.query_state(), key=lambda state: state.name):
            if index in (4, len(steps) - 1):
                seen.append(state.state.data.copy())
                state.state = ov.Tensor(seen[-1][:, :, :-3].copy())
    request.reset_state()
    return [*seen, request.infer(steps[0])[0].copy()]


def test_beams_reorder_a_paged_cache(stateful, rng):
    steps = [
        {name: rng.standard_normal((3, SHARED, count, SIZE), np.float32) for name in "qkv"}
        | {"beam_idx": np.int32(beams)}
        for count, beams in [
            (126, [0, 1, 2]),
            (1, [0, 0, 2]),
            (1, [2, 1, 1]),
            (1, [1, 1, 1]),
            (2, [2, 0, 1]),
            (1, [0, 1, 2]),
            (6, [1, 0, 0]),
        ]
    ]
    peer = CORE.compile_model(stateful, "CPU", EXACT | {"KV_CACHE_PRECISION": "f32"})
    ours = inferq.openvino.compile_model(stateful)
    assert_close(search(inferq.openvino, ours, steps), search(openvino, peer, steps))
    model = inferq.load(stateful)
    pasts = {part: np.empty((0, SHARED, 0, SIZE), np.float32) for part in PARTS}
    assert "cached attention" in str(model.profile(steps[0] | pasts))
