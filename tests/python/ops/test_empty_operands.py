"""Loops of no iterations, and empty operands of Concat."""

import itertools

import numpy as np
import pytest

import inferq
from support import DEVICES, assert_same, run_inferq
from texts import check_runs, parse

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def gather_rows(row):
    return f"""go = Constant<value = bool {{1}}>()
        rows = Loop(n, go) <body = b (int64 i, bool c) => (bool d, {row} row) {{
        d = Identity(c)  row = Gather(x, i) }}>"""


@pytest.mark.parametrize("given", ["float[3,4,2]", "float[3,H,2]", "float[N,H,W]", "float[]"])
@pytest.mark.parametrize("row", ["float[4,2]", "float[4,?]", "float[H,W]", "float[]"])
def test_scan_output_after_no_iteration(given, row):
    model = parse(f"g ({given} x, int64 n) => (float[] rows) {{ {gather_rows(row)} }}")
    check_runs(model, *({"x": normal(3, 4, 2), "n": np.array(n)} for n in (0, 2, -1)))


@pytest.mark.parametrize("row", ["float[4]", "float[W]"])
@pytest.mark.parametrize("operands", ["x, rows", "rows, x", "rows, x, rows"])
def test_an_empty_scan_output_joins_others(row, operands):
    model = parse(f"""g (float[3,W] x, int64 n) => (float[] y) {{
        {gather_rows(row)}  y = Concat<axis = 0>({operands}) }}""")
    check_runs(model, *({"x": normal(3, 4), "n": np.array(n)} for n in (0, 2)))


@pytest.mark.parametrize("given", ["float[0,4]", "float[N,4]"])
def test_a_loop_over_no_rows(given):
    model = parse(f"""g ({given} x) => (float[] rows) {{
        n = Shape<end = 1>(x)  {gather_rows("float[4]")} }}""")
    check_runs(model, {"x": normal(0, 4)})


def test_a_stale_declaration_does_not_shape_the_rows():
    model = parse(f"g (float[3,W] x, int64 n) => (float[] rows) {{ {gather_rows('float[5]')} }}")
    check_runs(model, {"x": normal(3, 4), "n": np.array(2)})


def open_sizes(shape, prefix):
    return "[" + ",".join(f"{prefix}{axis}" for axis in range(len(shape))) + "]"


JOINS = [
    (0, (0, 0), (2, 3)),
    (0, (0, 5), (2, 3)),
    (-1, (7, 0), (2, 3)),
    (0, (0, 2), (0, 3)),
    (2, (1, 4, 0, 8), (3, 4, 5, 8)),
    (1, (1, 0, 1, 1), (2, 16, 3, 3)),
]


@pytest.mark.parametrize(("axis", "empty", "full"), JOINS)
@pytest.mark.parametrize("operands", ["a, r", "r, a", "a, r, a, b"])
def test_an_empty_operand_need_not_fit(axis, empty, full, operands):
    model = parse(f"""g (float{open_sizes(empty, "a")} a, float{open_sizes(full, "b")} b)
        => (float[] y, int64[] sizes) {{
        r = Relu(b)  c = Concat<axis = {axis}>({operands})  y = Neg(c)  sizes = Shape(c) }}""")
    check_runs(model, {"a": normal(*empty), "b": normal(*full)}, dict.fromkeys("ab", normal(*full)))


def test_a_fixed_empty_operand_is_left_out():
    for empty, operands in itertools.product([(0,), (0, 0), (0, 5, 1)], ["a, b", "b, a"]):
        model = parse(f"""g (float{list(empty)} a, float[N,3] b) => (float[] y) {{
            y = Concat<axis = 0>({operands}) }}""")
        b = normal(2, 3)
        for device in DEVICES:
            assert_same(run_inferq(model, {"a": normal(*empty), "b": b}, device=device), [b])


def test_an_empty_cache_of_another_batch_size():
    model = parse("""g (float[B,2,P,4] past, float[C,2,S,4] new) => (float[] y) {
        keys = Concat<axis = 2>(past, new)  sizes = Shape(keys)
        ones = ConstantOfShape<value = float[1] {1}>(sizes)  y = Add(keys, ones) }""")
    check_runs(model, {"past": normal(1, 2, 0, 4), "new": normal(3, 2, 5, 4)})


def test_an_empty_item_of_a_sequence_need_not_fit():
    model = parse("""g (float[A,B] a, float[C,D] b) => (float[] y) {
        s = SequenceConstruct(a, b)  y = ConcatFromSequence<axis = 0>(s) }""")
    check_runs(model, {"a": normal(0, 0), "b": normal(2, 3)})


def test_an_empty_operand_that_has_a_length_along_the_axis_must_fit():
    model = parse("g (float[A,B] a, float[C,D] b) => (float[] y) { y = Concat<axis = 0>(a, b) }")
    with pytest.raises(inferq.Error, match="cannot join"):
        run_inferq(model, {"a": normal(2, 0), "b": normal(2, 3)})


def test_sizes_that_the_model_fixes_are_never_given_for_others():
    model = parse("""g (float[P,4] a, float[3,W] b) => (float[] y, int64[] sizes) {
        y = Concat<axis = 0>(a, b)  sizes = Shape(y) }""")
    with pytest.raises(inferq.Error, match=r"join to \[3,5\], but an empty one fixes that"):
        run_inferq(model, {"a": normal(0, 4), "b": normal(3, 5)})
