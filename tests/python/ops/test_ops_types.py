"""The rarer types that operators' definitions allow."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import inferq
from sampling import check, ints, pick, seeds
from support import DEVICES, assert_same, operator_model, run_inferq

FLOAT8 = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e5m2fnuz]
WORDS = np.array(["", "a", "ab", "b", "B", "é", "zebra"], object)


def expect(expected, op, operands, **options):
    for device in DEVICES:
        actual = run_inferq(*operator_model(op, operands, **options), device=device)
        assert_same(actual, expected, rtol=0, atol=0)


@seeds(6)
def test_strings_are_scattered_and_made_unique(rng):
    data = rng.choice(WORDS, (4, 3))
    places = rng.permutation(4)[:2, None]
    check(rng, "ScatterND", [data, places, rng.choice(WORDS, (2, 3))])
    check(rng, "ScatterElements", [data, places, rng.choice(WORDS, (2, 1))])
    axis = pick(rng, {}, {"axis": 0}, {"axis": 1})
    check(rng, "Unique", [data[[0, 1, 0, 3]]], outputs=4, sorted=ints(rng, 0, 1), **axis)


def test_strings_are_marked_and_repeated():
    marks = WORDS[[1, 6]]
    expect([marks[np.eye(3, dtype=int)[[2, 0]]]], "OneHot", [[2, 0], 3, marks])
    expect([WORDS.repeat(2)], "Resize", [WORDS, None, np.float32([2])])


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("ScatterElements", [WORDS, [1], WORDS[:1]], {"reduction": "add"}),
        ("Resize", [WORDS, None, np.float32([2])], {"mode": "linear"}),
        ("BitCast", [WORDS], {"to": 7}),
        ("BitCast", [np.int64([1])], {"to": 8}),
        ("BitCast", [np.uint8([255])], {"to": 22}),
    ],
)
def test_what_has_no_meaning_is_refused(op, operands, attributes):
    with pytest.raises(inferq.Error, match=r"string is not supported|only numbers|differ in size"):
        inferq.load(operator_model(op, operands, opset=26, **attributes)[0])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64])
def test_integers_shrink(rng, dtype):
    values = np.arange(-20 if np.dtype(dtype).kind == "i" else 0, 20).astype(dtype)
    check(rng, "Shrink", [values], lambd=2.5, bias=1.5)


def test_an_integer_product_is_scaled_by_fractions(rng):
    a, b, c = rng.integers(-9, 9, (3, 4, 4), np.int32)
    expect([(a @ b / 4 + c / 2).astype(np.int32)], "Gemm", [a, b, c], alpha=0.25, beta=0.5)


@pytest.mark.parametrize("dtype", FLOAT8)
def test_8_bit_floats(rng, dtype):
    codes = np.arange(256, dtype=np.uint8)
    values = codes.view(dtype)
    expect([np.isnan(values)], "IsNaN", [values])
    expect([values.astype(np.float32) == np.inf], "IsInf", [values], detect_negative=0)
    expect([codes], "BitCast", [values], to=2, opset=26)
    expect([values], "BitCast", [codes], to=helper.np_dtype_to_tensor_dtype(values.dtype), opset=26)

    a, b = rng.integers(-4, 5, (2, 3, 3)).astype(np.float32)
    half, zero = np.float32(0.5), np.zeros((), dtype)
    operands = [a.astype(dtype), half, zero, b.astype(dtype), half, zero, half, zero]
    expect([(a @ b / 2).astype(dtype)], "QLinearMatMul", operands)
