"""Sequences, optionals, maps and strings."""

import random
import sys

import numpy as np
import pytest

import inferq
from support import assert_same, check_model, operator_model, run_inferq
from texts import check_runs, parse

X = np.random.default_rng(0).standard_normal((4, 6)).astype(np.float32)
LOCALE = "en-US" if sys.platform == "win32" else "C.UTF-8"
WORDS = np.array([["one", "", "Zwölf"], ["猫", "a b", "one"]], object)


# ---- Sequences ----


@pytest.mark.parametrize("seed", range(20))
def test_random_edits(seed):
    rng = random.Random(seed)
    lines, length = ["s0 = SequenceConstruct(x, y)"], 2
    for step in range(6):
        inserts = length == 1 or rng.random() < 0.6
        position = rng.randint(-length, length - (not inserts))
        operands = f"s{step}" + (f", {rng.choice('xy')}" if inserts else "")
        lines.append(f"p{step} = Constant <value_int = {position}> ()")
        operands += rng.choice(["", f", p{step}"])
        lines.append(f"s{step + 1} = Sequence{'Insert' if inserts else 'Erase'}({operands})")
        length += 1 if inserts else -1
    model = parse(f"""
        g (float[m,6] x, float[n,6] y, int32 at)
          => (seq(float[]) s6, float[] item, int64 count, float[] all) {{
            {" ".join(lines)}
            taken = SequenceAt(s6, at)
            item = Softmax(taken)
            count = SequenceLength(s6)
            all = ConcatFromSequence <axis = 0> (s6)
        }}""")
    at = np.array(rng.randrange(-length, length), np.int32)
    check_runs(model, {"x": X, "y": X[:1], "at": at})


@pytest.mark.parametrize(
    ("split", "axis", "keepdims"),
    [(None, 0, 0), (None, -1, 1), (4, 1, 1), (2, 0, 1), ([1, 2, 3], 1, 1), ([4], 0, 0)],
)
@pytest.mark.parametrize("x", [X, X.astype(str).astype(object)], ids=["floats", "strings"])
def test_split_to_sequence(x, split, axis, keepdims):
    operands = [x, None if split is None else np.array(split)]
    check_model(*operator_model("SplitToSequence", operands, axis=axis, keepdims=keepdims))


@pytest.mark.parametrize(("axis", "new_axis"), [(0, 0), (-1, 0), (0, 1), (2, 1), (-2, 1)])
def test_a_loop_fills_a_sequence(axis, new_axis):
    model = parse(f"""
        g (float[m,6] x, int64 n) => (float[] y) {{
            empty = SequenceEmpty()
            s, last = Loop (n, "", empty, x) <body = b (int64 i, bool go, seq(float[]) t, float[] v)
                                                 => (bool more, seq(float[]) u, float[] w) {{
                more = Identity(go)
                w = Tanh(v)
                u = SequenceInsert(t, w)
            }}>
            y = ConcatFromSequence <axis = {axis}, new_axis = {new_axis}> (s)
        }}""")
    check_runs(model, {"x": X, "n": np.array(3)}, {"x": X[:1], "n": np.array(1)})
    assert len(inferq.load(model).outputs[0].shape) == 2 + new_axis


MAPPING = parse("""
    g (seq(float[]) s, float[6] bias) => (seq(float[]) a, seq(int64[]) b) {
        a, b = SequenceMap (s, bias) <body = f (float[] x, float[] y) => (float[] p, int64[] q) {
            p = Add(x, y)
            q = Shape(x)
        }>
    }""")


def test_sequence_map():
    check_runs(MAPPING, {"s": [X, X[0], X[:2]], "bias": X[1]})
    assert run_inferq(MAPPING, {"s": [], "bias": X[1]}) == [[], []]


def test_a_submitted_sequence_and_the_arrays_beside_it_are_copied():
    loaded = inferq.load(MAPPING)
    item, bias = X.copy(), X[1].copy()
    futures = [loaded.submit({"s": [item], "bias": bias}) for _ in range(20)]
    item[:] = bias[:] = 0
    for future in futures:
        assert_same(future.result()["a"], [X + X[1]])


def test_items_of_a_result_share_no_memory():
    model = parse("g () => (seq(float[]) s) <float[1] w = {1}> { s = SequenceConstruct(w, w) }")
    loaded = inferq.load(model)
    first, second = loaded({})[0]
    first[:] = 0
    assert_same([second, *loaded({})[0]], [np.float32([1])] * 3)


@pytest.mark.parametrize(
    ("statement", "given", "message"),
    [
        ("y = SequenceAt(s, two)", [X, X], "position 2 is out of range for 2 items"),
        ("y = SequenceErase(s)", [], "out of range for 0 items"),
        ("y = ConcatFromSequence <axis = 0> (s)", [], "the sequence is empty"),
        ("y = ConcatFromSequence <axis = 0> (s)", [X, X.T], "Concat"),
        ("y = SequenceLength(s)", [X, np.int32([1])], "item 1 is i32 but must be f32"),
        ("y = SequenceLength(s)", X, "takes a list of arrays"),
        ("y = SequenceInsert(s, two)", [], "an item is i64 but the others are f32"),
        ("y = SequenceLength(two)", [], "must be a sequence"),
        ("y = SequenceConstruct(s)", [], "cannot hold"),
        ("y = Transpose(s)", [], "sequence of f32 is not supported as input 0"),
    ],
)
def test_bad_sequences(statement, given, message):
    model = parse(f"g (seq(float[]) s) => (float[] y) <int64 two = {{2}}> {{ {statement} }}")
    with pytest.raises(inferq.Error, match=message):
        inferq.load(model)({"s": given})


# ---- Optionals and maps ----


def test_an_optional_input():
    model = parse("""
        g (float[4,6] x, optional(float[4,6]) extra) => (float[] y, optional(float[]) same) {
            has = OptionalHasElement(extra)
            y = If (has) <
                then_branch = a () => (float[] r) { e = OptionalGetElement(extra)  r = Add(x, e) },
                else_branch = b () => (float[] r) { r = Neg(x) }>
            same = Identity(extra)
        }""")
    check_runs(model, {"x": X, "extra": X}, {"x": X, "extra": None})
    assert_same(run_inferq(model, {"x": X}), [-X, None])


def test_an_empty_optional_has_no_element():
    model = parse("g (optional(float[]) x) => (float[] y) { y = OptionalGetElement(x) }")
    with pytest.raises(inferq.Error, match="the optional is empty"):
        run_inferq(model, {"x": None})


@pytest.mark.parametrize("labels", ["int64s = [1, 3, 7]", 'strings = ["a", "b", "猫"]'])
@pytest.mark.parametrize("x", [X[:, :3].copy(), X[0, :3]], ids=["rows", "row"])
def test_zip_map(labels, x):
    key = "int64" if "int64" in labels else "string"
    model = parse(f"""g (float[] x) => (seq(map({key}, float)) y) {{
        y = ai.onnx.ml.ZipMap <classlabels_{labels}> (x) }}""")
    check_runs(model, {"x": x})
    with pytest.raises(inferq.Error, match="must be rows of 3"):
        run_inferq(model, {"x": X})


# ---- Strings ----


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Identity", [WORDS], {}),
        ("Shape", [WORDS], {}),
        ("Transpose", [WORDS], {}),
        ("Reshape", [WORDS, np.int64([3, -1])], {}),
        ("Gather", [WORDS, np.int64([2, 2, 0])], {"axis": 1}),
        ("Concat", [WORDS, WORDS[:1]], {"axis": 0}),
        ("Slice", [WORDS, np.int64([1]), np.int64([3]), np.int64([1])], {}),
        ("Tile", [WORDS, np.int64([2, 1])], {}),
        ("Where", [np.array([True, False, True]), WORDS, WORDS[:, :1]], {}),
        ("Equal", [WORDS, WORDS[:1, :1]], {}),
        ("StringConcat", [WORDS, WORDS[0]], {}),
        ("StringNormalizer", [WORDS[:1]], {"case_change_action": "UPPER", "locale": LOCALE}),
        ("StringNormalizer", [WORDS[0]], {"stopwords": ["ZWÖLF"], "locale": LOCALE}),
    ],
)
def test_operators_on_strings(op, operands, attributes, stored):
    constant = range(len(operands)) if stored else ()
    check_model(*operator_model(op, operands, constant=constant, **attributes))


@pytest.mark.parametrize("seed", range(30))
def test_string_split(seed):
    rng = random.Random(seed)
    strings = ["".join(rng.choices("ab- ", k=rng.randrange(9))) for _ in range(6)]
    attributes = rng.choice([{}, {"delimiter": "-"}, {"delimiter": "a-"}])
    attributes |= rng.choice([{}, {"maxsplit": 1}, {"maxsplit": 2}])
    operand = np.array(strings, object).reshape(2, 3)
    check_model(*operator_model("StringSplit", [operand], outputs=2, **attributes))


def test_a_loop_carries_and_stacks_strings():
    model = parse("""
        g (string[3] x, int64 n) => (string[] last, string[] all) {
            dot = Constant <value_strings = ["."]> ()
            last, all = Loop (n, "", x) <body = b (int64 i, bool go, string[3] v)
                                             => (bool more, string[3] w, string[3] row) {
                more = Identity(go)
                w = StringConcat(v, dot)
                row = Identity(v)
            }>
        }""")
    check_runs(model, {"x": WORDS[0], "n": np.array(3)})


def test_forms_that_strings_may_be_given_in():
    loaded = inferq.load(parse("g (string[2] x) => (string[2] y) { y = Identity(x) }"))
    for given in (["a\0b", "猫"], np.array(["a\0b", "猫"]), [b"a\0b", "猫".encode()]):
        assert loaded({"x": given})[0].tolist() == ["a\0b", "猫"]
    with pytest.raises(inferq.InvalidArgumentError, match="takes strings, and is given int"):
        loaded({"x": [1, 2]})


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("Max", [WORDS, WORDS], {}),
        ("Gather", [X, WORDS], {}),
    ],
)
def test_strings_are_never_taken_for_numbers(op, operands, attributes):
    with pytest.raises(inferq.UnsupportedError, match="string is not supported"):
        inferq.load(operator_model(op, operands, **attributes)[0])
