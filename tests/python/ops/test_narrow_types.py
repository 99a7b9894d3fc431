"""Floats of at most 8 bits and integers of fewer. ml_dtypes is the oracle for single values."""

import random

import ml_dtypes
import numpy as np
import pytest
from onnx import helper
from onnx.helper import make_node

import inferq
from support import DEVICES, assert_same, check_model, make_model, operator_model, run_inferq

FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
FLOATS = [*FLOAT8, "float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn"]
INTEGERS = ["int4", "uint4", "int2", "uint2"]
OPSET = 28


def every_value(name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    bits = (ml_dtypes.iinfo if name in INTEGERS else ml_dtypes.finfo)(dtype).bits
    return np.arange(2**bits, dtype=np.uint8).view(dtype)


def number_of(array):
    return helper.np_dtype_to_tensor_dtype(array.dtype)


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("name", [*FLOATS, *INTEGERS, "float8_e8m0fnu"])
def test_every_value_widens(name, stored):
    # An odd count leaves the last byte of a packed constant partly filled.
    values = np.append(every_value(name), every_value(name)[1:2])
    model = operator_model("Cast", [values], constant=[0] if stored else (), opset=OPSET, to=1)
    assert_same(run_inferq(*model), [values.astype(np.float32)], rtol=0, atol=0)


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize("name", FLOATS)
def test_rounding_at_and_beside_every_tie(name, saturate):
    codes = every_value(name)
    exact = np.unique(codes.astype(np.float32))
    exact = exact[np.isfinite(exact)]
    ties = (exact[1:] + exact[:-1]) / 2
    beyond = exact[-1] * np.float32([1.01, 1.05, 1.1, -1.3, 1e9, np.inf, -np.inf])
    x = np.concatenate([exact, ties, np.nextafter(ties, 1e9), np.nextafter(ties, -1e9), beyond])
    expected = (np.clip(x, exact[0], exact[-1]) if saturate else x).astype(codes.dtype)
    model = operator_model("Cast", [x], opset=OPSET, to=number_of(codes), saturate=saturate)
    assert_same(run_inferq(*model), [expected], rtol=0, atol=0)


@pytest.mark.parametrize("source", [np.float16, np.float32, np.float64, np.int32])
@pytest.mark.parametrize("name", INTEGERS)
def test_casts_to_integers_round_and_wrap(name, source):
    x = np.append(np.arange(-80, 80) / 4, [-300.7, 300.7, 0.49, -0.51]).astype(source)
    nodes = [
        make_node("Cast", ["x"], ["narrow"], to=number_of(every_value(name))),
        make_node("Cast", ["narrow"], ["y"], to=number_of(np.int32(0))),
    ]
    check_model(make_model(nodes, {"x": x}, ["y"], opset=25), {"x": x})


@pytest.mark.parametrize("seed", range(24))
def test_quantized_weights_and_activations(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    name = [*FLOAT8, "int4", "uint4"][seed % 6]
    codes = every_value(name)
    codes = codes[np.abs(codes.astype(np.float32)) < 16]
    layout, shape = rng.choice(
        [({}, ()), ({"axis": 1}, (6,)), ({"axis": 0, "block_size": 4}, (2, 6))]
    )
    scale = numbers.uniform(0.1, 1, shape).astype(np.float32)
    zero = numbers.choice(codes, shape) if name in INTEGERS else np.zeros(shape, codes.dtype)
    nodes = [
        make_node("DequantizeLinear", ["w", "scale", "zero"], ["weights"], **layout),
        make_node("MatMul", ["a", "weights"], ["product"]),
        make_node("QuantizeLinear", ["x", "scale", "zero"], ["levels"], **layout),
        make_node("DequantizeLinear", ["levels", "scale", "zero"], ["rounded"], **layout),
    ]
    inputs = {
        "a": numbers.standard_normal((3, 7), np.float32),
        "x": 4 * numbers.standard_normal((7, 6), np.float32),
    }
    constants = {"w": numbers.choice(codes, (7, 6)), "scale": scale, "zero": zero}
    check_model(make_model(nodes, inputs, ["product", "rounded"], constants), inputs)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["float8_e5m2", "int4"])
def test_elements_can_be_moved(name, device):
    x = every_value(name)[:12].reshape(3, 4)
    nodes = [
        make_node("Transpose", ["x"], ["t"]),
        make_node("Concat", ["t", "t"], ["c"], axis=1),
        make_node("Gather", ["c", "rows"], ["y"]),
    ]
    model = make_model(nodes, {"x": x}, ["y"], {"rows": [3, 0]})
    expected = np.hstack([x.T, x.T])[[3, 0]]
    assert_same(run_inferq(model, {"x": x}, device=device), [expected], rtol=0, atol=0)


def test_arithmetic_is_refused():
    x = every_value("float8_e4m3fn")
    with pytest.raises(inferq.UnsupportedError, match="f8e4m3fn is not supported as input 0"):
        inferq.load(operator_model("Add", [x, x])[0])
