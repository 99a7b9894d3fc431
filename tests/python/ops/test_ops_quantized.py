"""Quantized operators against ONNX Runtime, and FakeQuantize against its definition."""

import numpy as np
import pytest

import inferq
from sampling import MICROSOFT, check, floats, ints, maybe, padding_mask, pick, seeds, window
from support import DEVICES, assert_same, operator_model, run_inferq, run_onnxruntime


def levels(rng, dtype, *shape):
    limits = np.iinfo(dtype)
    return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))


def weights(rng, dtype, *shape):
    """Seven bits, because ONNX Runtime's sums saturate on processors without VNNI."""
    return np.asarray(levels(rng, dtype, *shape) // 2)


def scales(rng, size, *shape):
    return np.asarray(rng.uniform(size, 2 * size, shape), np.float32)


def parameters(rng, dtype, size, *shape):
    """A scale, and a zero point near the middle."""
    middle = 128 if dtype == np.uint8 else 0
    return [scales(rng, size, *shape), np.full(shape, middle + ints(rng, -20, 20), dtype)]


def tensor(rng, dtype, *shape):
    return [levels(rng, dtype, *shape), *parameters(rng, dtype, 0.02)]


def check_levels(rng, op, operands, *, constant=None, **attributes):
    """A result that lies between two levels may round to either, so a few may differ by one."""
    constant = pick(rng, (), range(1, len(operands))) if constant is None else constant
    dynamic = pick(rng, False, True)
    model, inputs = operator_model(op, operands, constant=constant, dynamic=dynamic, **attributes)
    [expected] = run_onnxruntime(model, inputs)
    assert len(np.unique(expected)) > 2
    for device in DEVICES:
        [actual] = run_inferq(model, inputs, device=device)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        errors = np.abs(actual.astype(int) - expected)
        assert errors.max() <= 1, device
        assert errors.sum() <= 1 + errors.size // 100, device


@seeds(12)
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
def test_linear_quantization_is_exact(rng, dtype):
    shape = ints(rng, 2, 21, ints(rng, 1, 3))
    axis, block = ints(rng, -len(shape), len(shape) - 1), ints(rng, 2, 5)
    blocks = list(shape)
    blocks[axis] = -(-shape[axis] // block)
    sizes, attributes = pick(
        rng,
        ((), {}),
        ((shape[axis],), {"axis": axis}),
        (blocks, {"axis": axis, "block_size": block}),
    )
    scale, zero_point = scales(rng, 0.01, *sizes), maybe(rng, levels(rng, dtype, *sizes))
    # Half of these lie on or next to a tie, where the order of operations shows.
    data = rng.integers(-600, 600, shape).astype(np.float32) / 2 * scale.flat[0]
    check(rng, "QuantizeLinear", [data, scale, zero_point], tolerance=0, **attributes)
    operands = [levels(rng, dtype, *shape), scale, zero_point]
    check(rng, "DequantizeLinear", operands, tolerance=0, **attributes)


def test_other_linear_forms(rng):
    check(rng, "DequantizeLinear", [levels(rng, np.int32, 300), scales(rng, 1e-6)], tolerance=0)
    check(rng, "QuantizeLinear", [floats(rng, 40), scales(rng, 0.01)], output_dtype=3)
    check(rng, "QuantizeLinear", [floats(rng, 40), *parameters(rng, np.int16, 1e-4)], **MICROSOFT)
    check(rng, "DequantizeLinear", tensor(rng, np.int16, 40), tolerance=0, **MICROSOFT)


@seeds(6)
@pytest.mark.parametrize("change", [np.positive, np.abs, lambda x: -np.abs(x), np.zeros_like])
def test_dynamic_quantization_is_exact(rng, change):
    data = change(floats(rng, 3, ints(rng, 1, 300))) * pick(rng, 1e-3, 1, 1e4)
    check(rng, "DynamicQuantizeLinear", [data], outputs=3, tolerance=0)


@seeds(12)
def test_integer_products(rng):
    dtype, (rows, depth, columns) = pick(rng, np.uint8, np.int8), ints(rng, 1, 40, 3)
    left = levels(rng, np.uint8, *pick(rng, (), (2,)), rows, depth)
    zero_points = [maybe(rng, levels(rng, np.uint8))]
    zero_points.append(maybe(rng, weights(rng, dtype, *pick(rng, (), (columns,)))))
    check(rng, "MatMulInteger", [left, weights(rng, dtype, depth, columns), *zero_points])

    sizes, kernel, attributes = window(rng, ints(rng, 1, 2))
    groups = pick(rng, 1, 2)
    operands = [levels(rng, np.uint8, 2, 3 * groups, *sizes), weights(rng, np.uint8, 4, 3, *kernel)]
    operands += [maybe(rng, levels(rng, np.uint8)), maybe(rng, levels(rng, np.uint8))]
    check(rng, "ConvInteger", operands, group=groups, **attributes)


@pytest.mark.parametrize("device", DEVICES)
def test_integer_sums_do_not_saturate(device):
    left, right = np.full((2, 4099), 255, np.uint8), np.full((4099, 3), -128, np.int8)
    zero_points = np.array([0, 7], np.uint8)
    model = operator_model("MatMulInteger", [left, right, zero_points], constant=(1, 2))
    expected = (left.astype(np.int32) - zero_points[:, None]) @ right.astype(np.int32)
    assert_same(run_inferq(*model, device=device), [expected])


@seeds(12)
def test_quantized_products(rng):
    dtype, (rows, depth, columns) = pick(rng, np.uint8, np.int8), ints(rng, 5, 40, 3)
    channels = pick(rng, (), (columns,))
    right = [weights(rng, np.int8, depth, columns), *parameters(rng, np.int8, 0.01, *channels)]
    result = parameters(rng, dtype, 0.1)
    check_levels(rng, "QLinearMatMul", tensor(rng, dtype, 2, rows, depth) + right + result)

    bias = maybe(rng, levels(rng, np.int16, columns).astype(np.int32) // 8)
    flips = {"transA": ints(rng, 0, 1), "transB": ints(rng, 0, 1)}
    left = tensor(rng, dtype, *((depth, rows) if flips["transA"] else (rows, depth)))
    operands = [*left, right[0].T if flips["transB"] else right[0], *right[1:], bias]
    check_levels(rng, "QGemm", operands + result, alpha=0.5, **flips, **MICROSOFT)
    check(rng, "QGemm", operands, **flips, **MICROSOFT)

    sizes, kernel, attributes = window(rng, ints(rng, 1, 2))
    groups = pick(rng, 1, columns)
    right[0] = weights(rng, np.int8, columns, 3, *kernel)
    operands = [*tensor(rng, dtype, 2, 3 * groups, *sizes), *right, *result, bias]
    check_levels(rng, "QLinearConv", operands, group=groups, **attributes)


@seeds(12)
def test_products_with_float_results(rng):
    dtype, (rows, depth, columns) = pick(rng, np.uint8, np.int8), ints(rng, 1, 40, 3)
    right = weights(rng, dtype, depth, columns)
    scale, zero_point = parameters(rng, dtype, 0.004, *pick(rng, (), (columns,)))
    rest = [maybe(rng, zero_point), maybe(rng, floats(rng, columns))]
    operands = [floats(rng, 2, rows, depth), right, scale, *rest]
    check(rng, "DynamicQuantizeMatMul", operands, **MICROSOFT)
    left, left_scale, left_zero_point = tensor(rng, np.uint8, 2, rows, depth)
    operands = [left, right, left_scale, scale, left_zero_point, *rest]
    check(rng, "MatMulIntegerToFloat", operands, **MICROSOFT)
    # No bias here: given a scale for each row, ONNX Runtime multiplies the bias by it too.
    operands = [left, right, scales(rng, 0.02, 2, rows, 1), scale, left_zero_point, rest[0]]
    check(rng, "MatMulIntegerToFloat", operands, **MICROSOFT)


@seeds(8)
def test_quantized_attention(rng):
    batch, length = ints(rng, 1, 3), ints(rng, 2, 9)
    data, scale, zero_point = tensor(rng, np.uint8, batch, length, 12)
    weight_scale, weight_zero_point = parameters(rng, np.int8, 0.002, *pick(rng, (), (36,)))
    operands = [data, weights(rng, np.int8, 12, 36), floats(rng, 36), scale, weight_scale]
    operands += [maybe(rng, padding_mask(rng, batch, length, length))]
    operands += [zero_point, maybe(rng, weight_zero_point)]
    check(rng, "QAttention", operands, num_heads=3, constant=(1, 2, 4, 7), **MICROSOFT)


@seeds(4)
@pytest.mark.parametrize("device", DEVICES)
def test_attention_with_quantized_stages(rng, device):
    # Whole numbers, so that the scores are the same in any order of summation.
    query, keys = rng.integers(-3, 4, (2, 3, 8, 8)).astype(np.float32)
    values = floats(rng, 8, 5)
    mask = floats(rng, *pick(rng, (8,), (8, 1), (2, 1, 1, 8), (3, 8, 8)))
    scores = (np.clip(np.round(query @ keys / 0.75) + 9, 0, 31) - 9) * 0.75
    exponentials = np.exp(scores * 0.25 + mask)
    probabilities = np.round(exponentials / exponentials.sum(-1, keepdims=True) * 16) / 16
    stages = {
        "score_quantization": [0.75, 9.0, 0.0, 31.0],
        "probability_quantization": [1 / 16, 0.0, 0.0, 255.0],
    }
    operands = [query, keys, values, mask]
    model = operator_model("Attention", operands, domain="inferq", scale=0.25, **stages)
    assert_same(run_inferq(*model, device=device), [probabilities @ values])


@seeds(3)
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_quantized_companions(rng, dtype):
    first, second = tensor(rng, dtype, 2, 5, 6, 7), tensor(rng, dtype, 2, 5, 6, 7)
    result, fine = parameters(rng, dtype, 0.04), parameters(rng, dtype, 0.004)
    for op in ["QLinearAdd", "QLinearMul"]:
        other = pick(rng, second, tensor(rng, dtype, 5, 1, 1))
        check_levels(rng, op, first + other + result, **MICROSOFT)
    check_levels(rng, "QLinearSigmoid", first + fine, **MICROSOFT)
    check_levels(rng, "QLinearLeakyRelu", [*first[:2], None, *result], alpha=0.2, **MICROSOFT)
    operands = result + first + second
    check_levels(rng, "QLinearConcat", operands, axis=ints(rng, -4, 3), constant=(), **MICROSOFT)
    operands = [floats(rng, 6, 7) > 0, *first, *second, *result]
    check_levels(rng, "QLinearWhere", operands, **MICROSOFT)
    layout = {"channels_last": ints(rng, 0, 1), **MICROSOFT}
    check_levels(rng, "QLinearGlobalAveragePool", first + fine, **layout)
    pool = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "count_include_pad": ints(rng, 0, 1)}
    check_levels(rng, "QLinearAveragePool", first + result, **pool, **layout)


@pytest.mark.parametrize("device", DEVICES)
def test_fake_quantize(rng, device):
    data = floats(rng, 2, 3, 50) * 2
    low, high = -scales(rng, 1, 1, 3, 1), scales(rng, 1, 1, 3, 1)
    operands = [data, low, high, np.float32(-3), np.float32(5)]
    attributes = {"levels": 17, "domain": "org.openvinotoolkit"}
    expected = np.round((np.clip(data, low, high) - low) / (high - low) * 16) / 2 - 3
    for constant in [(), (1, 2, 3, 4)]:
        model = operator_model("FakeQuantize", operands, constant=constant, **attributes)
        assert_same(run_inferq(*model, device=device), [expected])


BYTES = np.ones((2, 3), np.uint8)
SCALES = np.ones(3, np.float32)


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("DequantizeLinear", [BYTES, SCALES], {"axis": 0}, r"scale is \[3\] but must be \[2\]"),
        ("DequantizeLinear", [BYTES, SCALES, BYTES[0, :2]], {}, r"zero point is \[2\]"),
        ("DequantizeLinear", [BYTES, SCALES[0], np.int8(0)], {}, "zero point is i8"),
        ("DequantizeLinear", [BYTES, SCALES], {"block_size": -1}, "block_size is -1"),
        ("QuantizeLinear", [SCALES, SCALES[0]], {"output_dtype": 14}, "unsupported type"),
        ("MatMulInteger", [BYTES, BYTES.T, BYTES[0]], {}, "zero point is"),
        ("QLinearAdd", [BYTES, SCALES[0], None, BYTES], MICROSOFT, "input 4 is missing"),
        ("FakeQuantize", [SCALES] * 5, {"levels": 1, "domain": "org.openvinotoolkit"}, "levels"),
    ],
)
def test_bad_models_are_explained(op, operands, attributes, message):
    model, inputs = operator_model(op, operands, **attributes)
    for device in DEVICES:
        with pytest.raises(inferq.Error, match=message):
            run_inferq(model, inputs, device=device)
