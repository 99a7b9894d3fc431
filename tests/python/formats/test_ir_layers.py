"""Each type of IR layer, against OpenVINO. A model holds a family, an output for each case."""

import itertools

import numpy as np
import pytest

import inferq
from ir_support import constant, make_layer, ops, opset

ints = np.int64


def test_unary(static_ir):
    x = static_ir.input(3, 7)
    small = ops.tanh(x) * constant(0.9)
    large = ops.abs(x) + constant(1.1)
    anywhere = "abs negative sign floor ceiling exp erf sin cos atan sinh cosh tanh asinh relu"
    anywhere += " sigmoid softplus softsign mish hswish hsigmoid swish"
    static_ir.check(
        *(getattr(ops, name)(x) for name in anywhere.split()),
        *(getattr(ops, name)(small) for name in ("tan", "asin", "acos", "atanh")),
        *(getattr(ops, name)(large) for name in ("sqrt", "log", "acosh")),
        ops.elu(x, 0.3),
        ops.selu(x, constant([1.5]), constant([1.2])),
        ops.hard_sigmoid(x, constant(0.3), constant(0.4)),
        ops.swish(x, constant(1.7)),
        ops.swish(x, static_ir.given(np.float32(0.6))),
        ops.gelu(x, "erf"),
        ops.gelu(x, "tanh"),
        opset(2).gelu(x),
        ops.clamp(x, -0.25, 0.5),
    )


def test_rounding_and_classes(static_ir):
    x = static_ir.given(np.float32([-2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5, 2.4, -7.9]))
    odd = static_ir.given(np.float32([np.nan, np.inf, -np.inf, 1]))
    whole = static_ir.given(np.int32([-9, -2, -1, 0, 3, 4, 9]))
    static_ir.check(
        ops.round(x, "half_to_even"),
        ops.round(x, "half_away_from_zero"),
        ops.convert(x, np.int32),
        ops.convert(x, bool),
        ops.convert_like(whole, x),
        ops.clamp(whole, -1.5, 3.5),
        ops.clamp(whole, -1e30, 2),
        ops.is_nan(odd),
        ops.is_finite(odd),
        ops.is_inf(odd, {"detect_negative": False, "detect_positive": True}),
    )


def test_binary(ir):
    a, b = ir.input(2, 3, 4), ir.input(3, 1)
    i, j = ir.given(np.int32([7, -7, 7, -7, 6, 0])), ir.given(np.int32([2, 2, -2, -2, 3, 5]))
    p, q = ir.given([True, True, False, False]), ir.given([True, False, True, False])
    shared = "add subtract multiply divide maximum minimum mod floor_mod squared_difference"
    shared += " equal not_equal less less_equal greater greater_equal"
    bitwise = ["bitwise_and", "bitwise_or", "bitwise_xor"]
    ir.check(
        *(getattr(ops, name)(*pair) for name in shared.split() for pair in ((a, b), (i, j))),
        *(getattr(ops, name)(*pair) for name in bitwise for pair in ((i, j), (p, q))),
        *(getattr(ops, f"logical_{name}")(p, q) for name in ("and", "or", "xor")),
        make_layer(1, "Divide", [i, j], m_pythondiv=False, auto_broadcast="numpy"),
        ops.logical_not(p),
        ops.bitwise_not(i),
        ops.bitwise_left_shift(ops.abs(i), ops.abs(j)),
        ops.bitwise_right_shift(ops.abs(i), ops.abs(j)),
        ops.power(ops.abs(a), b),
        ops.power(a, constant(-1.0)),
        ops.select(p, a, b),
    )


def test_prelu_slopes_lie_along_the_channels(ir):
    x = ir.input(2, 3, 4, 3, fixed=[1])
    y = ir.input(2, 3, 5, fixed=[1, 2])
    ir.check(
        ops.prelu(x, ir.weights(3)),
        ops.prelu(x, ir.weights(1)),
        ops.prelu(x, ir.weights(1, 3, 1, 1)),
        ops.prelu(y, ir.weights(5)),
    )


def test_shapes(ir):
    x = ir.input(2, 1, 3, 4, fixed=[1, 2])
    ir.check(
        ops.shape_of(x),
        ops.shape_of(x, "i32"),
        ops.reshape(x, ints([0, -1]), True),
        ops.reshape(x, np.int32([4, 6]), False),
        ops.reshape(ops.relu(x), ops.shape_of(x, "i32"), False),
        ops.squeeze(x, ints([1, 2])),
        ops.squeeze(x, ints(-3)),
        ops.unsqueeze(x, ints([0, -1])),
        ops.transpose(x, ints([3, 0, 2, 1])),
        ops.transpose(x, ints([])),
        ops.concat([x, x, x], -2),
        ops.broadcast(x, ints([2, 2, 5, 3, 4])),
        ops.broadcast(x, ints([5, 1, 1]), broadcast_spec="BIDIRECTIONAL"),
        ops.broadcast(ir.weights(3), ints([2, 3, 4]), ints([1]), "EXPLICIT"),
        ops.broadcast(constant(1.5), ops.shape_of(x)),
        ops.tile(x, ints([2, 3])),
        ops.tile(x, ints([2, 1, 2, 1, 1])),
    )


def test_splits_and_generators(ir):
    x = ir.input(2, 6, 3)
    length = ir.given(np.int32(5))
    ir.check(
        ops.split(x, 1, 3),
        ops.variadic_split(x, ints(-2), ints([1, -1, 2])),
        ops.variadic_split(x, ints([2]), np.int32([2, 1])),
        ops.range(np.int32(-1), length, ints(2), "i64"),
        ops.range(constant(0.5), length, constant(0.75), "f32"),
        ops.eye(np.int32(3), length, np.int32(1), "f32"),
        ops.eye(length, np.int32(3), np.int32(-1), "i32", np.int32([2])),
    )


@pytest.mark.parametrize("seed", [0, 7])
def test_random_numbers(static_ir, seed):
    shape = static_ir.given(np.int64([100, 50]))
    reals = ops.random_uniform(shape, np.float32([-1]), np.float32([3]), "f32", 0, seed)
    whole = ops.random_uniform(shape, np.int32(-2), np.int32(2), "i32", seed, 0)
    path = static_ir.save(reals, whole)
    model = inferq.load(path)
    reals, whole = model(static_ir.inputs).values()
    assert (reals.shape, whole.dtype) == ((100, 50), np.int32)
    assert -1 <= reals.min() < -0.9 and 2.9 < reals.max() <= 3 and abs(reals.mean() - 1) < 0.1
    assert np.unique(whole).tolist() == [-2, -1, 0, 1]
    assert not np.array_equal(model(static_ir.inputs)[0], reals)
    assert np.array_equal(inferq.load(path)(static_ir.inputs)[0], reals) == (seed != 0)


def test_padding_and_rearranging(ir):
    x = ir.input(2, 8, 4, 6, fixed=[1])
    before, after = ints([0, 1, 2, 0]), ints([1, 0, 3, 2])
    modes = ("blocks_first", "depth_first")
    ir.check(
        *(ops.pad(x, before, after, m) for m in ("constant", "edge", "reflect", "symmetric")),
        ops.pad(x, ints([0, -1, 1, 0]), ints([0, 0, -2, 1]), "constant", constant(2.5)),
        *(ops.depth_to_space(x, mode, 2) for mode in modes),
        *(ops.space_to_depth(x, mode, 2) for mode in modes),
        ops.shuffle_channels(x, 1, 2),
        ops.shuffle_channels(x, -1, 3),
        ops.roll(x, ints([1, -8]), ints([2, -1])),
        ops.roll(x, ints(3), ints(1)),
        make_layer(1, "Reverse", [x, ints([1, 3])], mode="index"),
        make_layer(1, "Reverse", [x, np.array([True, False, True, False])], mode="mask"),
        ops.space_to_batch(x, ints([1, 1, 2, 3]), ints([0, 0, 1, 2]), ints([0, 0, 1, 1])),
        ops.batch_to_space(
            ir.input(12, 2, 3, 2), ints([1, 1, 2, 3]), ints([0, 0, 1, 0]), ints([0, 0, 0, 2])
        ),
    )


def test_slices(ir):
    x = ir.input(4, 5, 6)
    ends = ir.given(np.int32([3, -1]))

    def strided(begin, end, steps, open_begin=(), open_end=(), **masks):
        lists = [b if hasattr(b, "outputs") else ints(b) for b in (begin, end, steps)]
        masks |= {"begin_mask": open_begin, "end_mask": open_end}
        masks = {name: [*mask, *[0] * (len(begin) - len(mask))] for name, mask in masks.items()}
        return ops.strided_slice(x, *lists, **masks)

    ir.check(
        ops.slice(x, ints([1, -1]), ints([99, 0]), ints([2, -2]), ints([2, 0])),
        ops.slice(x, np.int32([0, 1]), ends, np.int32([1, 1])),
        strided([1, 0], [3, -1], [1, 2]),
        strided([1, 1], ends, [1, 1], [0, 1], [0, 0]),
        strided([9, 9, 9], [9, 9, 9], [-1, 2, -2], [1, 1, 1], [1, 1, 1]),
        strided([1, -1], [0, 0], [1, 1], [0, 0], [1, 0], shrink_axis_mask=[0, 1]),
        strided([0, 0, 2], [0, 0, 4], [1, 1, 1], new_axis_mask=[0, 1], ellipsis_mask=[1]),
        strided(
            [2, 0, 0, 1],
            [0, 0, 0, 5],
            [1, 1, 1, 3],
            shrink_axis_mask=[1],
            ellipsis_mask=[0, 1],
            new_axis_mask=[0, 0, 1],
        ),
    )


def test_gathers(ir):
    x = ir.input(2, 3, 4, 5)
    wild = ir.given(np.int32([[0, -1, 7], [2, -9, 1]]), ())
    tuples = ir.given(ir.rng.integers(0, 4, (2, 3, 2, 1)))
    ir.check(
        ops.gather(x, wild, 2),
        ops.gather(x, ints(-1), ints([-1])),
        *(ops.gather(x, wild, axis, batch) for axis, batch in ((1, 1), (3, 1), (2, 2), (-1, -1))),
        ops.gather_elements(x, ir.given(ir.rng.integers(0, 4, (2, 3, 2, 5))), -2),
        ops.gather_nd(x, ints([[1, 2], [0, 1]])),
        ops.gather_nd(x, tuples, 2),
        opset(5).gather_nd(x, tuples, 2),
    )


def test_scatters(ir):
    x = ir.input(3, 4, 5)
    places = ints([[[0, 3], [2, 1]], [[1, 0], [3, 2]]])
    updates, rows = ir.input(2, 2, 2), ir.input(2, 5)
    reductions = ["none", "sum", "prod", "min", "max"]
    ir.check(
        ops.scatter_update(x, ints([[3], [0]]), ir.input(3, 2, 1, 5), ints(1)),
        ops.scatter_update(x, ints([2]), ir.input(3, 4, 1), ints([-1])),
        ops.scatter_update(ops.shape_of(x), ints([1]), ints([9]), ints(0)),
        *(ops.scatter_elements_update(x, places, updates, ints(1), r) for r in reductions),
        *(ops.scatter_nd_update(x, ints([[2, 1], [0, 3]]), rows, r) for r in [*reductions, "sub"]),
    )


def test_positions(ir):
    x = ir.input(3, 7, 2)
    classes = ir.given(np.int32([[0, 3], [-1, 9]]), ())
    borders = constant([-1.0, 0.0, 2.0])
    on_borders = ir.given(np.float32([-2, -1, 0, 1, 2, 3]))
    ir.check(
        ops.topk(x, 3, 1, "max", "value"),
        ops.topk(x, 4, -2, "min", "index", "i64"),
        ops.topk(x, 1, 0, "min", "value"),
        ops.topk(x, ir.given(np.int32(2)), 1, "max", "value"),
        ops.one_hot(classes, 4, constant(5.0), constant(-1.0), 1),
        ops.non_zero(ops.relu(x), "i32"),
        ops.bucketize(on_borders, borders),
        ops.bucketize(on_borders, borders, "i32", with_right_bound=False),
    )


def test_products(ir):
    a, b, v = ir.input(2, 4, 4), ir.input(3, 1, 4, 4), ir.input(4)
    flags = list(itertools.product([False, True], repeat=2))
    ir.check(
        *(ops.matmul(a, b, *f) for f in flags),
        ops.matmul(a, ir.weights(5, 4), False, True),
        ops.matmul(v, a, True, True),
        ops.matmul(a, v, False, True),
    )


def test_attention(ir):
    q, k, v = (ir.input(2, 3, length, 8, fixed=[1]) for length in (4, 6, 6))
    fixed = ir.input(2, 3, 4, 8, fixed=[1, 3])
    allowed = ir.given(np.tril(np.ones((1, 1, 4, 6), bool), 1), ())
    attend = ops.scaled_dot_product_attention
    ir.check(
        attend(q, k, v),
        attend(fixed, k, v, ir.input(2, 1, 1, 6)),
        attend(q, k, v, allowed, constant(0.2)),
        attend(q, k, v, constant(0.0), ir.given(np.float32(0.7))),
        attend(q, fixed, fixed, causal=True),
    )


def test_reductions(ir):
    x = ir.input(2, 3, 4)
    flags = ops.greater(x, constant(0.0))
    names = ["sum", "mean", "prod", "max", "min", "l1", "l2"]
    ir.check(
        *(getattr(ops, f"reduce_{name}")(x, ints([0, -1])) for name in names),
        ops.reduce_sum(x, np.int32(1), True),
        ops.reduce_logical_and(flags, ints([0])),
        ops.reduce_logical_or(flags, ints([0]), True),
        ops.softmax(x, -1),
        opset(1).softmax(x, 1),
        ops.log_softmax(x, 0),
        ops.cum_sum(x, ints(1), exclusive=True, reverse=True),
    )


def test_normalizations(ir):
    x = ir.input(2, 6, 3, 4, fixed=[1])
    scale, bias, mean = (ir.weights(6) for _ in range(3))
    variance = constant(np.abs(ir.floats(6)))
    ir.check(
        ops.mvn(x, ints([-1]), True, 0.1, "inside_sqrt"),
        ops.mvn(x, ints([2, 3]), True, 0.1, "outside_sqrt"),
        ops.mvn(x, ints([1]), False, 0.1, "inside_sqrt"),
        opset(2).mvn(x, across_channels=True, normalize_variance=True, eps=0.1),
        opset(2).mvn(x, across_channels=False, normalize_variance=True, eps=0.1),
        ops.normalize_l2(x, ints([1]), 4.0, "add"),
        ops.normalize_l2(x, ints([1]), 4.0, "max"),
        ops.batch_norm_inference(x, scale, bias, mean, variance, 0.01),
        make_layer(1, "BatchNormInference", [scale, bias, x, mean, variance], epsilon=0.01),
        ops.group_normalization(x, scale, bias, 3, 0.01),
        ops.lrn(x, ints([1]), 0.5, 0.75, 2.0, 3),
    )


@pytest.mark.parametrize("padding", ["explicit", "valid", "same_upper", "same_lower"])
def test_convolutions(ir, padding):
    x, line = ir.input(2, 4, 7, 6, fixed=[1]), ir.input(1, 4, 9, fixed=[1])
    window = {"strides": [2, 1], "pads_begin": [1, 0], "pads_end": [2, 1], "dilations": [1, 2]}
    window["auto_pad"] = padding
    sizes = [ints([14, 7]), ops.shape_of(ir.input(14, 7))]
    ir.check(
        ops.convolution(x, ir.weights(5, 4, 2, 3), **window),
        ops.convolution(line, ir.weights(3, 4, 2), [1], [1], [0], [1], padding),
        ops.group_convolution(x, ir.weights(2, 3, 2, 2, 3), **window),
        ops.convolution_backprop_data(x, ir.weights(4, 3, 3, 2), output_padding=[1, 0], **window),
        ops.group_convolution_backprop_data(x, ir.weights(2, 2, 3, 3, 2), **window),
        *(
            ops.convolution_backprop_data(x, ir.weights(4, 3, 3, 2), output_shape=s, **window)
            for s in sizes
        ),
    )


@pytest.mark.parametrize("rounding", ["floor", "ceil", "ceil_torch"])
def test_pooling(ir, rounding):
    x = ir.input(2, 3, 7, 5, fixed=[1])
    window = {"strides": [2, 2], "pads_begin": [1, 1], "pads_end": [0, 1], "kernel_shape": [3, 2]}
    window["rounding_type"] = rounding
    dilated = {**window, "dilations": [2, 1]}
    whole = {**dilated, "pads_begin": [1, 0], "pads_end": [0, 0]}
    ir.check(
        ops.max_pool(x, **dilated).output(0),
        ops.max_pool(x, **whole, index_element_type="i32", axis=2),
        ops.max_pool(x, **whole, axis=0),
        ops.max_pool(x, **dilated, auto_pad="same_lower").output(0),
        ops.avg_pool(x, **window, exclude_pad=False),
        ops.avg_pool(x, **{**window, "pads_end": [0, 0]}, exclude_pad=True),
        ops.avg_pool(x, **window, exclude_pad=False, auto_pad="same_upper"),
    )


def test_adaptive_pooling(ir):
    x = ir.input(2, 3, 7, 5, fixed=[1])
    sizes = [*np.int32([[1, 1], [3, 4], [9, 2]]), ir.given(np.int32([2, 5]))]
    ir.check(
        *(ops.adaptive_avg_pool(x, size) for size in sizes),
        *(ops.adaptive_max_pool(x, size, "i32").output(0) for size in sizes),
    )


def test_interpolation(ir):
    x = ir.input(1, 2, 5, 8, fixed=[1])
    sizes, scales, axes = ints([9, 5]), np.float32([2, 0.7]), ints([2, 3])

    def resize(mode, target=sizes, **options):
        kind = "sizes" if target is sizes else "scales"
        return ops.interpolate(x, target, mode, kind, axes=axes, **options)

    mappings = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
    roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple"]
    modes = ["linear_onnx", "linear", "cubic"]
    ir.check(
        *(resize(m, coordinate_transformation_mode=c) for m in modes for c in mappings),
        *(resize("nearest", t, nearest_mode=r) for t in (sizes, scales) for r in roundings),
        resize("linear_onnx", scales, pads_begin=[0, 0, 1, 0], pads_end=[0, 0, 0, 2]),
        resize("cubic", cube_coeff=-0.5),
        resize("bilinear_pillow"),
        resize("bicubic_pillow", cube_coeff=-0.5),
        *(
            make_layer(
                4, "Interpolate", [x, sizes, scales, axes], mode="cubic", shape_calculation_mode=k
            )
            for k in ("sizes", "scales")
        ),
    )


@pytest.mark.parametrize("aligned", [False, True])
def test_first_interpolation(static_ir, aligned):
    x = static_ir.input(1, 2, 5, 8)
    options = {"axes": [2, 3], "align_corners": aligned, "pads_begin": [0], "pads_end": [0]}
    modes = ["nearest", "linear", "cubic"]
    static_ir.check(
        *(make_layer(1, "Interpolate", [x, ints([9, 5])], mode=m, **options) for m in modes)
    )
