"""Operators on tensors whose rank is known only in a run."""

import copy
import re
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import helper

import inferq
from ops.test_conformance import PASS_LIST, collect, survey
from support import DEVICES, assert_same, make_model, run_onnxruntime
from texts import check_runs, parse

RNG = np.random.default_rng(0)

# The first repeat other cases. The others need a size of one operand, and not only its rank.
LEFT_OUT = "expanded|affine_grid|causal_conv"


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def without_shapes(case, positions):
    model = copy.deepcopy(case.model)
    for position in positions:
        if model.graph.input[position].type.HasField("tensor_type"):
            model.graph.input[position].type.tensor_type.ClearField("shape")
    return replace(case, name=f"{case.name} {positions}", model=model)


@pytest.fixture(scope="module")
def open_cases():
    """ONNX's node tests, with no shape for each input in turn, and then for any."""
    passing = set(PASS_LIST.read_text().split())
    cases = []
    for case in collect():
        every = list(range(len(case.model.graph.input)))
        if case.name in passing and not re.search(LEFT_OUT, case.name):
            choices = [[position] for position in every] + [every] * (len(every) > 1)
            cases += [without_shapes(case, positions) for positions in choices]
    return cases


@pytest.mark.parametrize("device", DEVICES)
def test_node_cases_without_shapes(open_cases, device):
    passed, refused, wrong = survey(open_cases, device)
    assert (refused, wrong) == ({}, {})
    assert len(passed) > 3000


NORMALIZE = "y = BatchNormalization(s, scale, bias, bias, scale)"
WEIGHTS = "<float[3] scale = {1, 2, 3}, float[3] bias = {0.5, -1, 4}>"


def test_one_model_serves_each_rank_that_squeeze_leaves():
    model = parse(f"g (float[N,3,H,W] x) => (float[] y) {WEIGHTS} {{ s = Squeeze(x) {NORMALIZE} }}")
    shapes = (2, 3, 1, 1), (2, 3, 3, 1), (2, 3, 3, 3), (0, 3, 1, 2)
    check_runs(model, *({"x": normal(*shape)} for shape in shapes))


@pytest.mark.parametrize("transposes", [0, 1])
def test_gemm_takes_a_squeezed_batch_of_one_for_a_row(transposes):
    model = parse(f"""g (float[N,3,1] x, float[3,3] w) => (float[] y) {WEIGHTS} {{
        s = Squeeze(x)  y = Gemm<transB = {transposes}>(s, w, bias) }}""")
    check_runs(model, *({"x": normal(batch, 3, 1), "w": normal(3, 3)} for batch in (1, 2)))


def test_fused_gemm_takes_a_vector_for_a_row():
    attributes = {"domain": "com.microsoft", "activation": "Relu"}
    node = helper.make_node("FusedGemm", ["x", "w", "b"], ["y"], **attributes)
    inputs, weights = {"x": normal(3)}, {"w": normal(3, 2), "b": normal(2)}
    check_runs(make_model([node], inputs, ["y"], weights, shapes={"x": None}), inputs)


def test_affine_grid_for_the_sizes_of_a_squeezed_tensor():
    model = parse("""g (float[N,2,3] theta, float[N,C,H,W,1] x) => (float[] y) {
        s = Squeeze(x)  sizes = Shape(s)  y = AffineGrid(theta, sizes) }""")
    check_runs(model, {"theta": normal(2, 2, 3), "x": normal(2, 3, 4, 5, 1)})


def test_after_a_reshape_by_a_list_of_any_length():
    model = parse(f"""g (float[N] x, int64[R] sizes) => (float[] y) {WEIGHTS} {{
        s = Reshape(x, sizes)  {NORMALIZE} }}""")
    lists = [4, 3], [2, 3, 2], [1, 3, 1, 2, 1, 1, 2, 1]
    check_runs(model, *({"x": normal(12), "sizes": np.int64(sizes)} for sizes in lists))


def test_after_branches_of_different_ranks():
    model = parse(f"""g (float[2,3,3] x, bool c) => (float[] y) {WEIGHTS} {{
        s = If(c) <then_branch = t () => (float[] a) {{ a = Identity(x) }},
                   else_branch = e () => (float[] b) {{ b = Einsum<equation = "abc->ab">(x) }}>
        {NORMALIZE} }}""")
    check_runs(model, *({"x": normal(2, 3, 3), "c": np.array(c)} for c in (True, False)))


def test_inside_a_loop_whose_value_gains_axes():
    model = parse(f"""g (float[2,3] x, int64 n) => (float[] z) {WEIGHTS} {{
        z = Loop(n, , x) <body = b (int64 i, bool c, float[] s) => (bool d, float[] t) {{
            d = Identity(c)  {NORMALIZE}
            last = Constant<value_ints = [-1]>()  t = Unsqueeze(y, last) }}> }}""")
    check_runs(model, *({"x": normal(2, 3), "n": np.array(n)} for n in (0, 1, 4)))


def test_scan_output_axes():
    model = parse("""g (float[] x) => (float[] y) {
        y = Scan<num_scan_inputs = 1, scan_output_axes = [1], body =
            b (float[] a) => (float[] c) { c = Neg(a) }>(x) }""")
    x = normal(2, 3, 4)
    for device in DEVICES:
        assert_same(list(inferq.load(model, device=device)(x)), [-x.swapaxes(0, 1)])


def test_a_rank_that_the_operator_cannot_take_is_an_error_of_that_run():
    text = "g (float[] x) => (float[] y) { y = DepthToSpace<blocksize = 2>(x) }"
    model = inferq.load(parse(text))
    with pytest.raises(inferq.Error, match=r"is \[4,2,2\] but the nearest rank it may have is 4"):
        model(normal(4, 2, 2))
    assert model(normal(1, 4, 2, 2))[0].shape == (1, 1, 4, 4)


def test_a_node_that_suits_no_rank_is_refused_with_its_own_error():
    text = "g (float[] x, float[2] w) => (float[] y) { y = GroupNormalization(x, w, w) }"
    with pytest.raises(inferq.Error, match="num_groups is 0") as error:
        inferq.load(parse(text))
    assert "branch" not in str(error.value)


def test_many_open_operands_meet_the_limit_on_expansion():
    names = [f"x{i}" for i in range(12)]
    node = helper.make_node("Einsum", names, ["y"], equation=",".join(["..."] * 12) + "->...")
    model = make_model([node], dict.fromkeys(names, normal(1)), ["y"], shapes=dict.fromkeys(names))
    with pytest.raises(inferq.Error, match="expand the model past"):
        inferq.load(model)


def test_a_convolution_fixes_the_rank_for_the_layers_after_it():
    layers = "".join(
        f"c{i} = Conv(x{i}, w)  x{i + 1} = BatchNormalization(c{i}, scale, bias, bias, scale) "
        for i in range(4)
    )
    model = onnx.load_from_string(parse(f"g (float[] x0) => (float[] x4) {WEIGHTS} {{ {layers} }}"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(3, 3, 1, 1), "w"))
    model, feed = model.SerializeToString(), {"x0": normal(2, 3, 4, 4)}
    loaded = inferq.load(model)
    assert len(loaded.outputs[0].shape) == 4
    assert_same(list(loaded(feed)), run_onnxruntime(model, feed))
