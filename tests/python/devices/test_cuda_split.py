"""Models that the CUDA device shares with the CPU, on the stand-in unless a real GPU is named."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper, parser

import inferq
import inferq.onnxruntime as ort
from command_support import BRIEFLY, COMMAND, command
from support import assert_same

MODULE = os.environ.get("INFERQ_TEST_GPU", COMMAND.parent / "tests/c/libhost_gpu.so")
# A layer this wide repays its copies.
WIDTH = 512
TRIVIAL = "too little work to repay the copies to the GPU and back"
LACKS_TOP_K = "the GPU lacks TopK on f32, or this form of it"


def cuda(**settings):
    return inferq.device("cuda", library=MODULE, **settings)


def build(text, **constants):
    """Each node is named after its first output. `w` is a layer's weights, and `k` their width."""
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {text}')
    weights = np.random.default_rng(1).normal(0, WIDTH**-0.5, (WIDTH, WIDTH)).astype(np.float32)
    constants = {"w": weights, "k": [WIDTH], "zero": [0], "one": [1], **constants}
    for name, array in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    graphs = [model.graph]
    for graph in graphs:
        for node in graph.node:
            node.name = node.output[0]
            graphs += [each.g for each in node.attribute if each.HasField("g")]
    return model.SerializeToString()


def rows(count=3, seed=0):
    return np.random.default_rng(seed).normal(size=(count, WIDTH)).astype(np.float32)


def split_of(source, *feeds, **settings):
    """Checks the results. Gives the summary, and the reason for each node that is on the CPU."""
    model, reference = inferq.load(source, cuda(**settings)), inferq.load(source, "reference")
    for feed in feeds:
        assert_same(list(model(feed).values()), list(reference(feed).values()), atol=1e-4)
    steps = model.profile(feeds[0])
    summary = steps[0].name if steps[0].kind == "split" else None
    return summary, {step.name: step.note for step in steps if step.kind == "fallback"}


SORTS_BETWEEN_LAYERS = """g (float[n, 512] x) => (float[n, 512] y) {
    a = MatMul(x, w)  b, i = TopK(a, k)  y = MatMul(b, w) }"""


def test_a_node_that_the_gpu_lacks_runs_between_its_parts():
    source = build(SORTS_BETWEEN_LAYERS)
    assert split_of(source, rows(), rows(0), rows(5)) == (
        "2 parts on the GPU and 1 on the CPU",
        {"b": LACKS_TOP_K},
    )
    with pytest.raises(inferq.UnsupportedError, match=r'"b" \(TopK\).*fallback=never'):
        inferq.load(source, cuda(fallback="never"))
    isolated = inferq.load(source, cuda(isolate=True))
    assert_same(list(isolated(rows()).values()), list(inferq.load(source)(rows()).values()))


def test_a_model_that_the_gpu_has_whole_is_one_step_however_small():
    model = inferq.load(build("g (float[1] x) => (float[1] y) { y = Neg(x) }"), cuda())
    assert [step.kind for step in model.profile(np.ones(1, np.float32))] == ["device"]


def test_branches_share_their_parts_whatever_the_order_of_the_nodes():
    branches = [
        f"s{i} = Add(x, c{i})  a{i} = MatMul(s{i}, w)  b{i}, i{i} = TopK(a{i}, k)"
        f"  y{i} = MatMul(b{i}, w)"
        for i in range(4)
    ]
    # This one needs the CPU first, and does not make the others wait for a part of their own.
    branches.append("t, j = TopK(x, k)  u = MatMul(t, w)")
    source = build(
        f"g (float[n, 512] x) => (float[n, 512] y) {{ {'  '.join(branches)}"
        "  y = Sum(y0, y1, y2, y3, u) }",
        **{f"c{i}": rows(1, i) for i in range(4)},
    )
    summary, reasons = split_of(source, rows())
    assert summary == "2 parts on the GPU and 1 on the CPU"
    assert set(reasons) == {"b0", "b1", "b2", "b3", "t"}


def test_a_part_that_does_not_repay_its_copies_stays_on_the_cpu():
    source = build("""g (float[n, 512] x) => (float[n, 512] y) {
        a = MatMul(x, w)  b, i = TopK(a, k)  c = Neg(b)  d, j = TopK(c, k)  y = Tanh(d) }""")
    assert split_of(source, rows()) == (
        "1 part on the GPU and 1 on the CPU",
        {"b": LACKS_TOP_K, "c": TRIVIAL, "d": LACKS_TOP_K, "y": TRIVIAL},
    )
    assert split_of(source, rows(), fallback="needed")[0] == "3 parts on the GPU and 2 on the CPU"


def test_a_model_with_nothing_for_the_gpu_loads():
    source = build("g (float[n, 512] x) => (float[n, 512] y) { a = Neg(x)  y, i = TopK(a, k) }")
    assert split_of(source, rows())[0] == "0 parts on the GPU and 1 on the CPU"


def test_a_shape_that_comes_from_data_starts_a_part():
    source = build("""g (float[n, 512] x, int64[1] last) => (float[m, 512] y) {
        end = Add(last, one)  a = Slice(x, zero, end, zero)  y = MatMul(a, w) }""")
    # The same shapes often enough for a CUDA graph, with other ends between.
    feeds = [{"x": rows(6), "last": np.array([end - 1])} for end in (2, 2, 5, 2, 2, 0, 2, 9, 5)]
    assert split_of(source, *feeds, lanes=1, fallback="never")[0] == (
        "2 parts on the GPU and 0 on the CPU"
    )
    assert split_of(source, *feeds, lanes=1) == (
        "1 part on the GPU and 1 on the CPU",
        {"end": TRIVIAL},
    )


def test_an_input_may_give_a_shape_and_be_computed_with():
    source = build("""g (float[n] x, int64[2] s) => (float[a, b] y, int64[2] z) {
        y = Reshape(x, s)  z = Mul(s, s) }""")
    x = np.arange(12, dtype=np.float32)
    feeds = [{"x": x, "s": np.array(s)} for s in [(3, 4)] * 5 + [(2, -1), (4, 3), (3, 4)]]
    assert split_of(source, *feeds, lanes=1, fallback="never") == (None, {})
    with pytest.raises(inferq.InvalidArgumentError, match="Reshape"):
        inferq.load(source, cuda())({"x": x, "s": np.array([5, 5])})


def test_rows_that_data_selects_go_back_to_the_gpu():
    source = build("""g (float[n, 512] x, bool[n] keep) => (float[m, 512] y) {
        places = NonZero(keep)  flat = Squeeze(places, zero)  a = Gather(x, flat)
        y = MatMul(a, w) }""")
    masks = ([1, 0, 1], [0, 0, 0], [0, 1, 1])
    summary, reasons = split_of(source, *({"x": rows(), "keep": np.array(m, bool)} for m in masks))
    assert summary == "1 part on the GPU and 1 on the CPU"
    assert "y" not in reasons


def test_the_bodies_of_control_flow_are_split_too():
    source = build("""g (float[n, 512] x, int64 count) => (float[t, 1, 512] y) {
        y = Loop(count, ) <body = b (int64 turn, bool more) => (bool again, float[1, 512] out) {
            again = Identity(more)
            start = Unsqueeze(turn, zero)  end = Add(start, one)
            row = Slice(x, start, end, zero)  a = MatMul(row, w)
            total = ReduceSum<keepdims = 0>(a)  positive = Greater(total, naught)
            out = If(positive) <
                then_branch = t () => (float[1, 512] up) { up, i = TopK(a, k) },
                else_branch = e () => (float[1, 512] down) { down = MatMul(a, w) }> }> }""",
        naught=np.float32(0),
    )  # fmt: skip
    feeds = [{"x": rows(6), "count": np.array(count)} for count in (0, 6, 3)]
    for fallback in ("auto", "needed"):
        summary, reasons = split_of(source, *feeds[1:], fallback=fallback)
        assert not summary.startswith("0 parts")
        assert reasons["up"] == LACKS_TOP_K
        assert not {"a", "down"} & set(reasons)
    # Even a branch that this run does not take is accounted for.
    steps = inferq.load(source, cuda()).profile(feeds[0])
    assert ("fallback", "up") in [(step.kind, step.name) for step in steps]


def test_strings_and_sequences_pass_around_the_gpu():
    source = build(
        """g (float[n, 512] x) => (string[n] y, seq(float) parts) {
        a = MatMul(x, w)  best = ArgMax<axis = 1, keepdims = 0>(a)  y = Gather(labels, best)
        parts = SplitToSequence(a) }""",
        labels=np.array([f"label {i}" for i in range(WIDTH)], object),
    )
    model, cpu = inferq.load(source, cuda()), inferq.load(source)
    assert_same(list(model(rows()).values()), list(cpu(rows()).values()))
    assert "device" in [step.kind for step in model.profile(rows())]


@pytest.mark.parametrize(
    ("precision", "levels"),
    [("f32", None), ("f16", None), ("f32", np.int8), ("f32", np.uint8)],
)
def test_the_cpu_stands_in_for_sizes_that_the_gpu_refuses(precision, levels):
    """Attention with empty heads is refused only when it is bound. The weights are then read back,
    from f32, from 16 bits, or from 4."""
    lowest = 0 if levels is np.uint8 else -8
    codes = np.random.default_rng(2).integers(lowest, lowest + 16, (WIDTH, 2100))
    weights = codes.astype(np.float32) / 64
    dequantize = "wide = DequantizeLinear<axis = 0, block_size = 32>(codes, scales)"
    scales = np.full((WIDTH // 32, 2100), 1 / 64, np.float32)
    source = build(
        f"""g (float[1, 1, 3, d] q, float[1, 1, d, 3] keys, float[1, 1, 3, 512] v)
            => (float[1, 1, 3, 2100] y) {{ {dequantize if levels else ""}
        s = MatMul(q, keys)  p = Softmax(s)  a = MatMul(p, v)  y = MatMul(a, wide) }}""",
        **({"codes": codes.astype(levels), "scales": scales} if levels else {"wide": weights}),
    )

    def feed(depth):
        ones = np.ones((1, 1, 3, depth), np.float32)
        values = np.tile(np.round(rows(1) * 4), (1, 1, 3, 1))
        return {"q": ones, "keys": ones.swapaxes(2, 3).copy(), "v": values}

    model = inferq.load(source, cuda(), precision=precision)
    for depth, kind in [(4, "device"), (0, "substitute"), (4, "device"), (0, "substitute")]:
        expected = feed(depth)["v"] @ weights
        np.testing.assert_allclose(model(feed(depth))[0], expected, atol=0.05)
        (step,) = model.profile(feed(depth))
        assert (step.kind, "heads cannot be empty" in step.note) == (kind, depth == 0)
    with pytest.raises(inferq.UnsupportedError, match="heads cannot be empty"):
        inferq.load(source, cuda(fallback="never"))(feed(0))


def test_a_tensor_known_to_be_too_large_is_kept_off_the_gpu():
    source = build(
        """g (uint8[1, 1] x) => (uint8[a, b] y) { y = Expand(x, huge) }""", huge=[1 << 16, 1 << 15]
    )
    with pytest.raises(inferq.UnsupportedError, match="more elements than"):
        inferq.load(source, cuda(fallback="never"))


def test_many_alternations_load_and_run():
    count = 300
    nodes = [f"a{i} = Neg(x{i})  x{i + 1}, i{i} = TopK(a{i}, k)" for i in range(count)]
    source = build(f"g (float[n, 512] x0) => (float[n, 512] x{count}) {{ {'  '.join(nodes)} }}")
    summary, _ = split_of(source, rows(1), fallback="needed")
    assert summary == f"{count} parts on the GPU and {count} on the CPU"
    assert split_of(source, rows(1))[0] == "0 parts on the GPU and 1 on the CPU"


def test_requests_in_flight_keep_their_own_results():
    source = build(SORTS_BETWEEN_LAYERS)
    model, cpu = inferq.load(source, cuda(lanes=3)), inferq.load(source)
    feeds = [rows(1 + seed % 2, seed) for seed in range(24)]
    for outputs, feed in zip(model.map(feeds), feeds, strict=True):
        assert_same(list(outputs.values()), list(cpu(feed).values()), atol=1e-4)


@pytest.mark.usefixtures("in_empty_folder")
@pytest.mark.parametrize("arguments", [["check"], ["profile", *BRIEFLY]], ids=["check", "profile"])
def test_the_command_shows_the_split(arguments):
    Path("model.onnx").write_bytes(build(SORTS_BETWEEN_LAYERS))
    assert (
        "split       2 parts on the GPU and 1 on the CPU\n"
        f"on the CPU  1 node: {LACKS_TOP_K}\n"
        "              b\n"
    ) in command(*arguments, "model.onnx", "--device", cuda())


@pytest.mark.usefixtures("in_empty_folder")
def test_onnxruntimes_profile_names_both_providers():
    options = ort.SessionOptions()
    options.enable_profiling = True
    options.add_session_config_entry("inferq.device", cuda())
    session = ort.InferenceSession(build(SORTS_BETWEEN_LAYERS), options)
    session.run(None, {"x": rows()})
    events = json.loads(Path(session.end_profiling()).read_text())
    providers = {e["args"]["op_name"]: e["args"]["provider"] for e in events if e["cat"] == "Node"}
    assert providers["device"] == "CUDAExecutionProvider"
    assert providers["fallback"] == providers["top k"] == "CPUExecutionProvider"
