"""Functions, If, Loop and Scan."""

import itertools
import random
import re
import time

import numpy as np
import onnx
import pytest
from onnx import helper

import inferq
import inferq.openvino as ov
from support import DEVICES, assert_same, run_inferq
from texts import check_runs, parse

X = np.random.default_rng(0).standard_normal((3, 4)).astype(np.float32)
YES, NO = np.array(True), np.array(False)


# ---- Functions ----


def test_functions_pass_attributes_and_leave_inputs_out():
    model = parse("""
        g (float[3,4] x) => (float[] a, float[] b, float[] c) {
            a = own.Outer <slope = 0.5> (x)
            b = own.Outer (a, x)
            c = own.Inner (x)
        }
        @function Outer <slope: float = 0.25> (x, unused) => (y) {
            t = own.Inner <alpha: float = @slope> (x)
            y = Add(t, x)
        }
        @function Inner <alpha> (x, low) => (y) {
            t = LeakyRelu <alpha: float = @alpha> (x)
            y = Clip(t, low)
        }""")

    def leaky(x, slope):
        return np.where(x < 0, x * np.float32(slope), x)

    a = leaky(X, 0.5) + X
    assert_same(run_inferq(model, {"x": X}), [a, leaky(a, 0.25) + a, leaky(X, 0.01)])


def test_a_function_has_its_own_opset_and_overloads():
    model = parse("""
        g (float[2,3,2] x) => (float[] a, float[] b) { a = own.F:old(x)  b = own.F(x) }
        <domain: "own", overload: "old", opset_import: ["" : 11]> F (x) => (y) { y = Softmax(x) }
        @function F (x) => (y) { y = Softmax(x) }""")
    x = np.exp(X.reshape(2, 3, 2))
    expected = [x / x.sum((1, 2), keepdims=True), x / x.sum(2, keepdims=True)]
    assert_same(run_inferq(model, {"x": X.reshape(2, 3, 2)}), expected)


def test_a_graph_given_to_a_function_sees_the_callers_names():
    model = parse("""
        g (float[3,4] x, bool c) => (float[] y) {
            n = Neg(x)
            y = own.Choose <first = first () => (float[] r) { r = Abs(x) }> (n, c)
        }
        @function Choose <first> (x, c) => (y) {
            y = If <then_branch: graph = @first,
                    else_branch = e () => (float[] r) { r = Exp(x) }> (c)
        }""")
    assert_same(run_inferq(model, {"x": -X, "c": YES}), [np.abs(X)])
    assert_same(run_inferq(model, {"x": -X, "c": NO}), [np.exp(X)])


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ("@function F0 (x) => (y) { y = own.F0(x) }", "a function calls itself"),
        (
            "".join(
                f"@function F{i} (x) => (y) {{ t = own.F{i + 1}(x)  y = own.F{i + 1}(t) }}"
                for i in range(30)
            )
            + "@function F30 (x) => (y) { y = Neg(x) }",
            "expand the model past",
        ),
        ("@function F0 (z) => (y) { y = Neg(x) }", r'\(own.F0\).*nothing defines "x"'),
        ("@function F0 () => (y) { y = Constant <value_int = 1> () }", "function takes 0"),
        ("@function F0 (x) => (y) { y = Neg(x) }" * 2, "defined twice"),
    ],
    ids=["recursion", "growth", "scope", "inputs", "twice"],
)
def test_bad_functions(functions, message):
    with pytest.raises(inferq.Error, match=message):
        inferq.load(parse("g (float x) => (float y) { y = own.F0(x) }" + functions))


# ---- If ----

SQUEEZE_IF_ONE = """
    g (float[%s] x) => (float[] y) <int64[1] last = {-1}, int64[1] one = {1}> {
        size = Shape <start = -1> (x)
        c = Equal(size, one)
        t = If (c) <then_branch = a () => (float[] r) { r = Squeeze(x, last) },
                    else_branch = b () => (float[] r) { r = Identity(x) }>
        y = Softmax(t)
    }"""


def test_branches_of_different_rank():
    check_runs(parse(SQUEEZE_IF_ONE % "m,n"), {"x": X}, {"x": X[:, :1]}, {"x": X[:2]})


def test_a_known_condition_is_folded_and_guards_reshaping():
    model = ov.Core().read_model(parse(SQUEEZE_IF_ONE % "3,1"))
    assert "If" not in {node.get_type_name() for node in model.get_ops()}
    model.reshape([5, 1])
    assert list(model.output().shape) == [5]
    with pytest.raises(RuntimeError, match="its branch was chosen for the shapes"):
        model.reshape([5, 2])


def test_reshaping_and_rebuilding_reach_into_subgraphs():
    model = ov.Core().read_model(parse(SQUEEZE_IF_ONE % "m,n"))
    model = ov.Model(model.get_results(), model.get_parameters())
    model.reshape([3, 4])
    assert_same([ov.compile_model(model)(X)[0]], [np.exp(X) / np.exp(X).sum(1, keepdims=True)])


@pytest.mark.parametrize("device", DEVICES)
def test_a_branch_that_cannot_run_fails_only_when_taken(device):
    model = parse("""
        g (float[3,4] x, bool c) => (float[] y) {
            y = If (c) <then_branch = a () => (float[] r) { r = MatMul(x, x) },
                        else_branch = b () => (float[] r) { r = Neg(x) }>
        }""")
    loaded = inferq.load(model, device=device)
    with pytest.raises(inferq.Error, match=r'then_branch: node "r" \(MatMul\)'):
        loaded(X, YES)
    assert_same(list(loaded(X, NO)), [-X])


def test_a_subgraph_may_come_before_what_it_uses():
    model = parse("""
        g (float[3,4] x, bool c) => (float[] y) {
            y = If (c) <then_branch = a () => (float[] y) { y = Abs(late) },
                        else_branch = b () => (float[] x) {}>
            late = Exp(x)
        }""")
    assert_same(run_inferq(model, {"x": X, "c": YES}), [np.exp(X)])
    assert_same(run_inferq(model, {"x": X, "c": NO}), [X])


def test_results_share_no_memory_with_the_model_or_each_other():
    loaded = inferq.load(
        parse("""
        g (bool c) => (float[] a, float[] b) <float[2] w = {1, 2}> {
            a, b = If (c) <then_branch = t () => (float[] w, float[] w) {},
                           else_branch = e () => (float[] w, float[] w) {}>
        }""")
    )
    first, second = loaded(YES)
    first[:] = 0
    assert_same([second, *loaded(YES)], [np.float32([1, 2])] * 3)


def nested_ifs(depth):
    """Built in place, since protobuf's parser has a limit of its own."""
    model = onnx.load_from_string(parse("g (bool c) => (bool y) {}"))
    graph = model.graph
    for _ in range(depth):
        other = helper.make_graph([], "other", [], [helper.make_empty_tensor_value_info("c")])
        graph.node.append(helper.make_node("If", ["c"], ["y"], else_branch=other))
        graph = graph.node[0].attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.output.add(name="y")
    graph.node.append(helper.make_node("Not", ["c"], ["y"]))
    return model.SerializeToString()


def test_requests_in_flight_take_their_own_branches_and_fail_alone():
    model = onnx.load_from_string(
        parse("""
        g (float[N,256] x, bool c, int64 row) => (float[] y) {
            h = MatMul(x, w)
            y = If <then_branch = t () => (float[] r) { p = MatMul(h, w)  r = Gather(p, row) },
                    else_branch = e () => (float[] r) { r = Neg(h) }> (c)
        }""")
    )
    rng = np.random.default_rng(0)
    weights = rng.standard_normal((256, 256), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    loaded = inferq.load(model.SerializeToString())
    feeds = [
        {"x": weights[: rng.integers(1, 3)] * i, "c": np.array(i % 3 > 0), "row": np.array(i % 2)}
        for i in range(400)
    ]
    for feed, future in zip(feeds, [loaded.submit(feed) for feed in feeds], strict=True):
        if feed["c"] and feed["row"] >= len(feed["x"]):
            with pytest.raises(inferq.Error, match=r"If.*then_branch.*out of data bounds"):
                future.result()
        else:
            np.testing.assert_array_equal(future.result()["y"], loaded(feed)["y"])


def test_the_limit_on_nesting():
    assert_same(run_inferq(nested_ifs(32), {"c": YES}), [NO])
    for depth in (33, 60):
        with pytest.raises(inferq.UnsupportedError, match="more than 32 deep"):
            inferq.load(nested_ifs(depth))


# ---- Loop ----


def test_a_loop_grows_what_it_carries_and_stops_on_its_condition():
    model = parse("""
        g (float[3,4] x, int64 n, bool c, int64 last) => (float[] all, float[] sums) {
            all, sums = Loop (n, c, x) <body = b (int64 i, bool go, float[] v)
                                             => (bool more, float[] next, float[] sum) {
                more = Less(i, last)
                next = Concat <axis = 0> (v, x)
                sum = ReduceSum <keepdims = 0> (next)
            }>
        }""")
    settings = itertools.product((0, 1, 5), (YES, NO), (2, 9))
    feeds = [{"x": X, "n": np.array(n), "c": c, "last": np.array(last)} for n, c, last in settings]
    check_runs(model, *feeds)


@pytest.mark.parametrize("steps", [0, 3])
def test_weights_that_a_loop_carries_unchanged_become_constants(capfd, monkeypatch, steps):
    model = parse("""
        g (float[3,2] x, int64 n, bool c) => (float[] y, float[] v, float[] u)
            <float[2,2] w = {1, 2, -1, 0.5}> {
            y, v, u = Loop(n, c, x, w, w) <body = b (int64 i, bool go, float[3,2] h,
                    float[2,2] same, float[2,2] changing)
                    => (bool more, float[] k, float[] s, float[] d) {
                more = Identity(go)
                t = MatMul(h, same)
                k = MatMul(t, changing)
                s = Identity(same)
                d = Neg(changing)
            }>
        }""")
    x, w = X[:, :2].copy(), np.float32([[1, 2], [-1, 0.5]])
    expected = [x, w, w]
    for _ in range(steps):
        expected = [expected[0] @ w @ expected[2], w, -expected[2]]
    monkeypatch.setenv("INFERQ_DUMP_GRAPH", "1")
    assert_same(run_inferq(model, {"x": x, "n": np.array(steps), "c": YES}), expected)
    assert len(re.findall(r"= MatMul %\d+ f32\[2,2\]", capfd.readouterr().err)) == 1


def test_a_carried_value_may_change_its_rank():
    model = parse("""
        g (float[3,4] x, int64 n) => (float[] y) <int64[1] zero = {0}> {
            y = Loop (n, "", x) <body = b (int64 i, bool go, float[] v) => (bool go, float[] next) {
                next = Unsqueeze(v, zero)
            }>
        }""")
    for count in range(3):
        expected = X.reshape((1,) * count + X.shape)
        assert_same(run_inferq(model, {"x": X, "n": np.array(count)}), [expected])


def test_a_scan_output_must_keep_its_shape():
    model = parse("""
        g (int64 n) => (int64[] y) <int64 zero = {0}, int64 one = {1}> {
            y = Loop (n, "") <body = b (int64 i, bool go) => (bool go, int64[] r) {
                r = Range(zero, i, one)
            }>
        }""")
    with pytest.raises(inferq.Error, match=r"iteration 1: .* from \[0\] to \[1\]"):
        inferq.load(model)(2)


COUNTING = """
    g (int64 n) => (float[] y) <float[4] start = {0, 0, 0, 0}, float one = {1}> {
        y = Loop (%s, "", start) <body = b (int64 i, bool go, float[] v) => (bool go, float[] %s) {
            next = Add(v, one)
        }>
    }"""


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("result", ["next", "v"])
def test_an_endless_loop_loads_and_can_be_stopped(device, result):
    loaded = inferq.load(parse(COUNTING % ('""', result)), device=device)
    with pytest.raises(TimeoutError):
        loaded.submit(0, timeout=0.02).result()
    future = loaded.submit(0)
    time.sleep(0.02)
    future.cancel()
    with pytest.raises(TimeoutError):
        loaded.submit(0, timeout=0.02).result()


def resident_bytes():
    with open("/proc/self/statm") as numbers:
        return int(numbers.read().split()[1]) * 4096


@pytest.mark.parametrize("device", DEVICES)
def test_iterations_take_no_memory(device):
    loaded = inferq.load(parse(COUNTING % ("n", "next")), device=device)
    loaded.submit(1000).result()
    before = peak = resident_bytes()
    future = loaded.submit(200_000)
    while not future.done():
        peak = max(peak, resident_bytes())
        time.sleep(0.005)
    assert_same(list(future.result()), [np.full(4, 200_000, np.float32)])
    # The smallest leak in each iteration would be 6 MB.
    assert peak - before < 3e6


# ---- Scan ----

SCAN = """
    g (float[2] start, float[?,?] a, float[?,?] b) => (float[] last, float[] all) {
        last, all = Scan (start, a, b) <num_scan_inputs = 2, %s
            body = step (float[2] s, float[2] p, float[2] q) => (float[2] next, float[2] out) {
                product = Mul(s, p)
                next = Add(product, q)
                out = Sub(next, start)
            }>
    }"""


@pytest.mark.parametrize("seed", range(12))
def test_scan_directions_and_axes(seed):
    rng = random.Random(seed)
    axes = [rng.randint(-2, 1) for _ in range(2)]
    layout = f"""scan_input_axes = {axes}, scan_output_axes = [{rng.randint(-2, 1)}],
        scan_input_directions = {[rng.randint(0, 1) for _ in axes]},
        scan_output_directions = [{rng.randint(0, 1)}],"""
    a, b = (np.moveaxis(rows, 0, axis) for rows, axis in zip(np.hsplit(X, 2), axes, strict=True))
    check_runs(parse(SCAN % layout), {"start": X[0, :2], "a": a.copy(), "b": b.copy()})


def test_scan_inputs_must_be_equally_long():
    with pytest.raises(inferq.Error, match="lengths 2 and 3"):
        inferq.load(parse(SCAN % ""))(X[0, :2], X[:2, :2], X[:, :2])


def test_scan_8_has_a_batch_axis():
    model = parse(
        """
        g (float[3,2] start, float[3,2,2] a) => (float[] last, float[] all) {
            last, all = Scan ("", start, a) <num_scan_inputs = 1, directions = [1],
                body = step (float[2] s, float[2] p) => (float[2] next, float[2] out) {
                    next = Sub(p, s)
                    out = Neg(next)
                }>
        }""",
        opset=8,
    )
    check_runs(model, {"start": X[:, :2].copy(), "a": X.reshape(3, 2, 2)})


# ---- Random programs ----


def random_block(rng, names, visible, depth):
    """Statements over [m,4] values, and those values, of which the last is new."""
    lines, visible = [], list(visible)
    for _ in range(rng.randint(1, 4)):
        new, a, b = next(names), rng.choice(visible), rng.choice(visible)
        kind = rng.randrange(7 if depth else 4)
        if kind == 0:
            lines.append(f"{new} = {rng.choice(['Add', 'Sub', 'Max'])}({a}, {b})")
        elif kind == 1:
            lines.append(f"{new}_ = MatMul({a}, {rng.choice(['w', 'wt'])})  {new} = Tanh({new}_)")
        elif kind == 2:
            lines.append(f"{new}_ = Transpose({a})  {new} = Reshape({new}_, sizes)")
        elif kind == 3:
            lines.append(f"{new}_ = Shape({b})  {new} = Expand({a}, {new}_)")
        elif kind == 4:
            inner, made = random_block(rng, names, [*visible, f"{new}v"], depth - 1)
            lines.append(f"""{new} = Loop (n, "", {a}) <body = b
                (int64 {new}i, bool {new}c, float[?,4] {new}v) => (bool {new}d, float[] {made[-1]})
                {{ {inner}  {new}d = Identity({new}c) }}>""")
        else:
            blocks = [random_block(rng, names, visible, depth - 1) for _ in range(2)]
            first, second = (f"b () => (float[] {made[-1]}) {{ {text} }}" for text, made in blocks)
            condition = rng.choice(["c", "always", "tall"])
            lines.append(
                f"{new} = If ({condition}) <then_branch = {first}, else_branch = {second}>"
            )
        visible.append(new)
    return "\n".join(lines), visible


@pytest.mark.parametrize("seed", range(40))
def test_random_programs(seed):
    text, made = random_block(random.Random(seed), (f"v{i}" for i in itertools.count()), ["x"], 3)
    weights = ", ".join(map(str, np.random.default_rng(seed).uniform(-1, 1, 16)))
    model = parse(f"""
        g (float[m,4] x, bool c, int64 n) => ({", ".join(f"float[] {v}" for v in made[1:][-2:])})
          <float[4,4] w = {{{weights}}}, bool always = {{1}},
           int64 two = {{2}}, int64 zero = {{0}}> {{
            wt = Transpose(w)
            sizes = Shape(x)
            rows = Gather(sizes, zero)
            tall = Greater(rows, two)
            {text}
        }}""")
    settings = [(3, YES, 2), (1, NO, 1), (2, YES, 0), (3, NO, 3)]
    check_runs(model, *({"x": X[:m], "c": c, "n": np.array(n)} for m, c, n in settings))


def test_damage_to_any_byte_gives_a_model_or_an_error():
    model = parse(SCAN % "scan_output_axes = [1],")
    refused = 0
    for original in (model, parse(SQUEEZE_IF_ONE % "m,n"), parse(COUNTING % ("n", "next"))):
        for offset, byte in itertools.product(range(len(original)), (0, 1, 0x7F, 0xFF)):
            try:
                inferq.load(original[:offset] + bytes([byte]) + original[offset + 1 :])
            except inferq.Error:
                refused += 1
    assert refused > len(model)
