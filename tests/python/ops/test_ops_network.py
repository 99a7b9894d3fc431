"""Network operators against ONNX Runtime, over seeded attributes, shapes and types."""

import numpy as np
import pytest
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator

import inferq
from sampling import MICROSOFT, check, floats, ints, maybe, pick, seeds, window
from support import DEVICES, assert_same, make_model, operator_model, run_inferq, run_onnxruntime


@seeds(40)
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_convolution(rng, op):
    axes = pick(rng, 1, 2, 2, 3)
    sizes, kernel, attributes = window(rng, axes)
    groups, inputs, outputs = pick(rng, 1, 1, 2, 5), pick(rng, 1, 3, 17), pick(rng, 1, 2, 19)
    channels = (groups * outputs, inputs) if op == "Conv" else (groups * inputs, outputs)
    if op == "ConvTranspose" and "pads" in attributes:
        extra = [ints(rng, 0, stride - 1) for stride in attributes["strides"]]
        attributes["output_padding"] = extra
    data = floats(rng, ints(rng, 1, 2), groups * inputs, *sizes)
    weights = floats(rng, *channels, *kernel) / 4
    bias = maybe(rng, floats(rng, groups * outputs))
    check(rng, op, [data, weights, bias], group=groups, **attributes)


@seeds(8)
def test_transposed_convolution_to_a_given_shape(rng):
    operands = [floats(rng, 1, 2, 4, 5), floats(rng, 2, 3, 3, 3)]
    shape = [ints(rng, 7, 10), ints(rng, 9, 12)]
    check(rng, "ConvTranspose", operands, strides=[2, 2], output_shape=shape)


@seeds(30)
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_pool(rng, op):
    sizes, kernel, attributes = window(rng, pick(rng, 1, 2, 2, 3))
    data = floats(rng, 2, pick(rng, 1, 3, 18), *sizes)
    if "pads" in attributes:
        attributes["ceil_mode"] = ints(rng, 0, 1)
    if op == "MaxPool":
        attributes |= {"outputs": ints(rng, 1, 2), "storage_order": ints(rng, 0, 1)}
        data = pick(rng, data, data, (data * 30).astype(np.int8))
    elif op == "AveragePool":
        attributes["count_include_pad"] = ints(rng, 0, 1)
    else:
        attributes["p"] = ints(rng, 1, 3)
    check(rng, op, [data], kernel_shape=kernel, **attributes)


@pytest.mark.parametrize("device", DEVICES)
def test_a_window_of_only_padding_is_kept_on_request(device):
    data = np.arange(3, dtype=np.float32).reshape(1, 1, 3)
    attributes = {"kernel_shape": [2], "strides": [2], "pads": [1, 1], "ceil_mode": 1}
    for keep, expected in enumerate([[0, 2], [0, 2, np.finfo(np.float32).min]]):
        model = operator_model("MaxPool", [data], keep_padding_window=keep, **attributes)
        assert run_inferq(*model, device=device)[0].ravel().tolist() == expected


@seeds(3)
@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
def test_global_pool(rng, op):
    check(rng, op, [floats(rng, 2, 19, *ints(rng, 1, 6, ints(rng, 1, 3)))])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((7,), (7,)),
        ((7,), (2, 7, 3)),
        ((2, 3, 7), (7,)),
        ((13, 33), (33, 70)),
        ((2, 5, 9), (9, 17)),
        ((5, 9), (3, 9, 4)),
        ((2, 1, 5, 9), (3, 9, 4)),
        ((3, 0), (0, 4)),
        ((0, 3), (3, 4)),
    ],
)
def test_matmul(rng, left, right, dtype):
    # Products of 64-bit integers this large are past what a double holds exactly.
    spread = {np.int32: 1000, np.int64: 2**28}.get(dtype, 1)
    operands = [(rng.standard_normal(shape) * spread).astype(dtype) for shape in (left, right)]
    for constant in [(), (1,)]:
        check(rng, "MatMul", operands, constant=constant)


@seeds(16)
def test_gemm(rng):
    rows, depth, columns = ints(rng, 1, 20, 3)
    flips = {"transA": ints(rng, 0, 1), "transB": ints(rng, 0, 1)}
    left = floats(rng, *((depth, rows) if flips["transA"] else (rows, depth)))
    right = floats(rng, *((columns, depth) if flips["transB"] else (depth, columns)))
    bias = maybe(rng, floats(rng, *pick(rng, (), (columns,), (rows, 1), (rows, columns))))
    factors = {"alpha": pick(rng, 1.0, 0.5), "beta": pick(rng, 1.0, 0.0, -2.0)}
    check(rng, "Gemm", [left, right, bias], **flips, **factors)


@seeds(8)
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax", "LpNormalization"])
def test_along_an_axis(rng, op):
    data = floats(rng, *ints(rng, 1, 19, ints(rng, 1, 3))) * 20
    data[0] = 0
    order = {"p": ints(rng, 1, 2)} if op == "LpNormalization" else {}
    data = data if op == "Hardmax" else data.astype(pick(rng, "f4", "f4", "f8"))
    check(rng, op, [data], axis=ints(rng, -data.ndim, data.ndim - 1), **order)


@seeds(12)
@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization"])
def test_layer_normalization(rng, op):
    data = floats(rng, *ints(rng, 4, 19, ints(rng, 1, 4))) + 1
    axis = pick(rng, -1, ints(rng, 0, data.ndim - 1))
    operands = [data, floats(rng, *data.shape[axis:])]
    outputs = 1
    if op == "LayerNormalization":
        operands.append(maybe(rng, floats(rng, *data.shape[axis:])))
        outputs = pick(rng, 1, 1, 3)
    check(rng, op, operands, axis=axis, epsilon=pick(rng, 1e-5, 0.1), outputs=outputs, opset=23)


@seeds(6)
def test_channel_normalizations(rng):
    data = floats(rng, 2, 6, *ints(rng, 3, 7, ints(rng, 1, 3)))
    scale, bias, mean, variance = (floats(rng, 6) for _ in range(4))
    check(rng, "BatchNormalization", [data, scale, bias, mean, variance**2], epsilon=0.01)
    check(rng, "InstanceNormalization", [data, scale, bias], epsilon=0.01)
    check(rng, "GroupNormalization", [data, scale, bias], num_groups=pick(rng, 1, 2, 6))
    check(rng, "MeanVarianceNormalization", [data], axes=[0, 2])
    check(rng, "LRN", [floats(rng, 2, 7, 3, 4)], size=pick(rng, 1, 3, 9), alpha=0.3, beta=0.6)


def test_half_precision(rng):
    data, weights = floats(rng, 1, 4, 6, 6).astype("f2"), floats(rng, 4, 4, 3, 3).astype("f2")
    check(rng, "Conv", [data, weights], tolerance=1e-3)
    check(rng, "MatMul", [data, data], tolerance=1e-3)
    check(rng, "Softmax", [data], tolerance=1e-3)
    check(rng, "LayerNormalization", [data, data[0, 0, 0]], tolerance=1e-3)


MAPPINGS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"]
MAPPINGS += ["asymmetric", "tf_crop_and_resize"]


@seeds(8)
@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(rng, mode, mapping):
    data = floats(rng, 2, 3, *ints(rng, 4, 11, 2))
    attributes = {"mode": mode, "coordinate_transformation_mode": mapping}
    region = scales = sizes = None
    if pick(rng, False, True):
        scales = np.array([1, 1, pick(rng, 0.5, 0.7, 2, 2.3), pick(rng, 0.6, 1, 3)], np.float32)
    else:
        sizes = np.array([2, 3, *ints(rng, 1, 20, 2)])
    if mapping == "tf_crop_and_resize":
        region = np.array([0, 0, 0.13, -0.21, 1, 1, 1.17, 0.83], np.float32)
        attributes["extrapolation_value"] = 7.0
        scales, sizes = None, np.array([2, 3, *ints(rng, 12, 20, 2)])
    elif mode != "nearest":
        attributes["antialias"] = ints(rng, 0, 1)
    if mode == "nearest":
        roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
        attributes["nearest_mode"] = pick(rng, *roundings)
        data = pick(rng, data, (data * 30).astype(np.int32))
    elif mode == "cubic":
        attributes |= {"cubic_coeff_a": pick(rng, -0.75, -0.5), "exclude_outside": ints(rng, 0, 1)}
    check(rng, "Resize", [data, region, scales, sizes], **attributes)


@pytest.mark.parametrize("policy", ["stretch", "not_larger", "not_smaller"])
def test_resize_of_listed_axes(rng, policy):
    operands = [floats(rng, 1, 2, 5, 8), None, None, np.array([13, 7])]
    check(rng, "Resize", operands, mode="linear", axes=[3, 2], keep_aspect_ratio_policy=policy)


@seeds(40)
def test_attention(rng):
    # Two queries at least: ONNX Runtime ignores is_causal for a lone query after a past.
    batch, shared = ints(rng, 1, 2, 2)
    queries, keys = ints(rng, 2, 9, 2)
    heads, past = shared * ints(rng, 1, 3), pick(rng, 0, 3)
    operands = [
        floats(rng, batch, heads, queries, 8),
        floats(rng, batch, shared, keys, 8),
        floats(rng, batch, shared, keys, 5),
    ]
    attributes = {"is_causal": ints(rng, 0, 1), "softcap": pick(rng, 0.0, 0.0, 2.0)}
    attributes |= pick(rng, {}, {"scale": 0.2})
    if pick(rng, False, True):
        operands = [x.transpose(0, 2, 1, 3).reshape(batch, x.shape[2], -1) for x in operands]
        attributes |= {"q_num_heads": heads, "kv_num_heads": shared}
    mask = floats(rng, *pick(rng, (), (batch, 1), (1, heads)), queries, past + keys)
    operands.append(pick(rng, None, mask, mask > 0))
    if past:
        operands += [floats(rng, batch, shared, past, 8), floats(rng, batch, shared, past, 5)]
    outputs = 3 if past else 1
    check(rng, "Attention", operands, outputs=outputs, opset=23, constant=(), **attributes)


@seeds(6)
def test_attention_over_part_of_a_cache(rng):
    operands = [floats(rng, 2, 2, length, 4) for length in (3, 7, 7)]
    operands += [maybe(rng, floats(rng, 3, 6)), None, None, np.array(ints(rng, 1, 6, 2))]
    attributes = {"is_causal": ints(rng, 0, 1), "left_window_size": pick(rng, -1, 2)}
    model, inputs = operator_model("Attention", operands, opset=25, **attributes)
    expected = ReferenceEvaluator(model).run(None, inputs)
    for device in DEVICES:
        assert_same(run_inferq(model, inputs, device=device), expected)


@seeds(4)
def test_fused_activations(rng):
    data, bias = floats(rng, 2, 5, 19) * 3, floats(rng, 19)
    check(rng, "Gelu", [data], **MICROSOFT)
    check(rng, "BiasGelu", [data, bias], **MICROSOFT)
    check(rng, "FastGelu", [data, maybe(rng, bias)], **MICROSOFT)
    check(rng, "QuickGelu", [data], **pick(rng, {}, {"alpha": 0.7}), **MICROSOFT)


@seeds(8)
def test_fused_products(rng):
    flags = {name: ints(rng, 0, 1) for name in ["transA", "transB", "transBatchA", "transBatchB"]}
    cubes = [floats(rng, 3, 3, 3, 3), floats(rng, 3, 3, 3, 3)]
    check(rng, "FusedMatMul", cubes, alpha=0.5, **flags, **MICROSOFT)
    activation, parameters = pick(
        rng, ("Relu", []), ("LeakyRelu", [0.2]), ("HardSigmoid", [0.3, 0.4]), ("Clip", [-1.0, 2.0])
    )
    operands = [floats(rng, 1, 3, 6, 6), floats(rng, 4, 3, 3, 3), floats(rng, 4)]
    operands.append(maybe(rng, floats(rng, 1, 4, 4, 4)))
    listed = {"activation_params": parameters} if parameters else {}
    check(rng, "FusedConv", operands, activation=activation, **listed, **MICROSOFT)
    if activation != "Clip":
        named = dict(zip(["activation_alpha", "activation_beta"], parameters, strict=False))
        operands = [floats(rng, 3, 5), floats(rng, 4, 5), floats(rng, 4)]
        check(rng, "FusedGemm", operands, transB=1, activation=activation, **named, **MICROSOFT)


@seeds(6)
def test_fused_normalizations(rng):
    scale, shift = floats(rng, 16), floats(rng, 16)
    operands = [floats(rng, 2, 5, 16), floats(rng, *pick(rng, (2, 5), (1, 5), (5,)), 16), scale]
    operands += [maybe(rng, shift), maybe(rng, floats(rng, 16))]
    check(rng, "SkipLayerNormalization", operands, epsilon=1e-3, **MICROSOFT)

    words, segments, positions = rng.integers(0, [[[9]], [[2]], [[7]]], (3, 2, 5), np.int32)
    segments = maybe(rng, segments)
    operands = [words, segments, floats(rng, 9, 16), floats(rng, 7, 16)]
    operands += [None if segments is None else floats(rng, 2, 16), scale, shift]
    operands += [maybe(rng, np.tri(2, 5, 2, np.int32)), maybe(rng, positions)]
    check(rng, "EmbedLayerNormalization", operands, outputs=3, **MICROSOFT)


def ones(*shape):
    return np.ones(shape, np.float32)


IMAGE = ones(1, 2, 4, 4)
KERNEL = ones(2, 2, 3, 3)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("op", "others", "attributes"),
    [
        ("Conv", [KERNEL], {}),
        ("ConvTranspose", [KERNEL], {}),
        ("AveragePool", [], {"kernel_shape": [2, 2]}),
        ("GlobalMaxPool", [], {}),
        ("Softmax", [], {}),
        ("LayerNormalization", [ones(4)], {}),
        ("InstanceNormalization", [ones(2), ones(2)], {}),
        ("Resize", [None, np.array([1, 1, 2, 2], np.float32)], {}),
        ("Attention", [IMAGE[:0], IMAGE[:0]], {"is_causal": 1, "opset": 23}),
    ],
)
def test_an_empty_batch_gives_an_empty_result(op, others, attributes, dynamic):
    model = operator_model(op, [IMAGE[:0], *others], dynamic=dynamic, **attributes)
    filled = [IMAGE if other is not None and other.size == 0 else other for other in others]
    [expected] = run_onnxruntime(*operator_model(op, [IMAGE, *filled], **attributes))
    for device in DEVICES:
        assert_same(run_inferq(*model, device=device), [expected[:0]])


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "message"),
    [
        ("Conv", [IMAGE, ones(2, 3, 3, 3)], {}, "channels of the input"),
        ("Conv", [IMAGE, KERNEL], {"group": 0}, "group=0"),
        ("Conv", [IMAGE, KERNEL], {"group": 2**62}, "channels of the input"),
        ("Conv", [IMAGE, KERNEL], {"strides": [1, 0]}, "strides holds 0"),
        ("Conv", [IMAGE, KERNEL], {"dilations": [2**62, 1]}, "dilations holds"),
        ("Conv", [IMAGE, KERNEL], {"pads": [1, 1]}, "pads has 2 values"),
        ("Conv", [IMAGE, KERNEL], {"kernel_shape": [2, 2]}, "does not match kernel_shape"),
        ("Conv", [IMAGE, KERNEL], {"auto_pad": "SAME"}, "auto_pad"),
        ("Conv", [IMAGE, ones(2, 2, 5, 5)], {}, "window spans 5"),
        ("Conv", [IMAGE, KERNEL, ones(3)], {}, r"bias is \[3\]"),
        ("ConvTranspose", [IMAGE, KERNEL], {"pads": [9] * 4}, "pads are longer"),
        ("MaxPool", [IMAGE], {}, "kernel_shape is missing"),
        ("MatMul", [ones(2, 3), ones(4, 2)], {}, "cannot be multiplied"),
        ("Softmax", [IMAGE], {"axis": 4}, "axis 4"),
        ("LayerNormalization", [IMAGE, ones(3)], {}, r"scale is \[3\]"),
        ("GroupNormalization", [IMAGE, ones(2), ones(2)], {"num_groups": 3}, "num_groups is 3"),
        ("Resize", [IMAGE], {}, "either scales or sizes"),
        ("Resize", [IMAGE, None, ones(2)], {}, "2 scales for 4 axes"),
        ("Resize", [IMAGE, None, ones(4) * np.nan], {}, "not a valid scale"),
        ("Resize", [IMAGE, None, ones(4) * 1e30], {}, "past the limit"),
        ("Resize", [IMAGE, None, ones(2)], {"axes": [3, -1]}, "axis 3 twice"),
        ("Resize", [IMAGE, None, ones(4)], {"mode": "area"}, '"area" is not supported'),
        ("Attention", [ones(1, 2, 4), ones(4, 12)], MICROSOFT, "num_heads is 0"),
        ("MultiHeadAttention", [ones(1, 2, 2, 3, 4)], MICROSOFT, "packing"),
    ],
)
def test_bad_models_are_explained(op, operands, attributes, message):
    model, inputs = operator_model(op, operands, **attributes)
    for device in DEVICES:
        with pytest.raises(inferq.Error, match=message):
            run_inferq(model, inputs, device=device)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_weights_are_checked_before_the_rank_of_the_input_is_known(op):
    x = np.ones((1, 4, 3, 3), np.float32)

    def load(weights, bias, **attributes):
        constants = {"w": np.ones(weights, np.float32), "b": np.ones(bias, np.float32)}
        node = make_node(op, ["x", "w", "b"], ["y"], **attributes)
        return inferq.load(make_model([node], {"x": x}, ["y"], constants, shapes={"x": None}))

    np.testing.assert_array_equal(load((4, 4, 1, 1), 4)(x)[0], 5 * x)
    for weights, bias, attributes, message in [
        ((4, 4, 1, 1), 4, {"group": 0}, "group=0"),
        ((4, 4, 1, 1), 4, {"group": 3}, "group=3"),
        ((4, 4, 1, 1), 1, {}, r"the bias is \[1\]"),
        ((4, 4, 1, 1), 4, {"strides": [0, 1]}, "stride"),
        ((4,), 4, {}, "axes"),
    ]:
        with pytest.raises(inferq.InvalidModelError, match=message):
            load(weights, bias, **attributes)
