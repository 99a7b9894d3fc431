"""Rewrites that give products and attention a cheaper form, and that widen 16-bit floats."""

import re

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node

from sampling import ints, pick
from support import make_model, run_inferq

DQ = "DequantizeLinear"


def widened(net, value):
    return net.Cast(value, to=TensorProto.FLOAT)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("first", [0, 1])
def test_one_hot_rows_are_gathered(net, dtype, first):
    indices = net.input(data=np.array([[[0], [4], [5], [-1], [-2], [2**31 - 1], [2]]], dtype))
    rows = widened(net, net.Equal(indices, np.arange(first, first + 5, dtype=dtype)))
    left = net.optimize(net.MatMul(rows, net.floats(5, 3)))
    assert ("Gather" in left, "MatMul" in left) == (first == 0, first == 1)


def test_an_infinite_weight_keeps_its_one_hot_product(net):
    rows = widened(net, net.Equal(net.input(data=np.array([[0], [1]])), np.arange(2)))
    assert "MatMul" in net.optimize(net.MatMul(rows, np.float32([[1], [np.inf]])))


@pytest.mark.parametrize("zero_points", [None, "one", "each", "fractions"])
def test_weights_with_a_scale_for_each_group_stay_bytes(net, zero_points):
    weights = widened(net, net.levels(np.uint8, 20, 3, 8) % 16)
    if zero_points:
        each = (net.levels(np.uint8, 20, 3, 1) % 16).astype(np.float32)
        weights = net.Sub(weights, {"one": 8.0, "each": each, "fractions": each / 3}[zero_points])
    weights = net.Transpose(net.Reshape(net.Mul(weights, net.scales(20, 3, 1)), [20, 24]))
    left = net.optimize(net.MatMul(net.input(2, 24), weights))
    assert left == ({"MatMul": 1} if zero_points == "fractions" else {DQ: 1, "MatMul": 1})


@pytest.mark.parametrize("rows", [1, 9])
def test_packed_weights_stay_packed(net, rows):
    operands = [net.levels(np.uint8, 300, 8, 16), net.scales(300, 8), net.levels(np.uint8, 300, 4)]
    options = {"K": 256, "N": 300, "bits": 4, "block_size": 32, "domain": "com.microsoft"}
    y = net.MatMulNBits(net.input(rows, 256), *operands, **options)
    assert net.optimize(y) == {DQ: 1, "MatMul": 1}


def test_a_bias_in_the_integer_sums(net):
    x, scale, zero = net.DynamicQuantizeLinear(net.input(1, 4, 9), outputs=3)
    sums = net.ConvInteger(x, net.levels(np.uint8, 5, 4, 3), zero, np.uint8(120), pads=[1, 1])
    scale = net.Mul(scale, 0.01)
    bias = net.Cast(net.Floor(net.Div(net.floats(5, 1), scale)), to=TensorProto.INT32)
    left = net.optimize(net.Mul(widened(net, net.Add(sums, bias)), scale))
    assert (left["Conv"], left["ConvInteger"]) == (1, 0)


@pytest.mark.parametrize(("side", "stride"), [(2, 2), (3, 3), (3, 2)])
def test_a_thin_transposed_convolution_without_overlap_is_decomposed(net, side, stride):
    x = net.input(2, 16, 3, 17, symbolic=[0, 2, 3])
    y = net.ConvTranspose(x, net.floats(16, 2, side, side), net.floats(2), strides=[stride] * 2)
    assert ("ConvTranspose" in net.optimize(y)) == (side != stride)


@pytest.mark.parametrize("queries", [1, 7])
@pytest.mark.parametrize("mask_heads", [None, 1, 6])
@pytest.mark.parametrize("fills", [False, True])
def test_heads_share_their_keys_and_values(net, queries, mask_heads, fills):
    def repeated():
        shared = net.Unsqueeze(net.input(2, 2, 5, 8, symbolic=[2]), [2])
        sizes = net.Concat([2, 6], net.Shape(shared, start=3), axis=0)
        return net.Reshape(net.Expand(shared, [3, 1, 1]), sizes)

    scores = net.MatMul(net.input(2, 6, queries, 8), net.Transpose(repeated(), perm=[0, 1, 3, 2]))
    if mask_heads:
        mask = net.input(2, mask_heads, queries, 5, symbolic=[3])
        scores = net.Where(net.Less(mask, 0.0), scores, -2.0) if fills else net.Add(scores, mask)
    left = net.optimize(net.MatMul(net.Softmax(scores), repeated()))
    assert (left["inferq.Attention"], left["Expand"]) == (1, 2 if mask_heads == 6 else 0)


def test_halves_are_computed_in_f32_and_tables_stay_narrow(net):
    rows = net.Gather(net.floats(100, 8).astype(np.float16), net.input(data=np.array([3, 99])))
    y = net.Relu(net.Transpose(net.MatMul(rows, net.floats(8, 4).astype(np.float16))))
    left = net.optimize(*net.Split(y, num_outputs=2, outputs=2), atol=4e-3)
    assert left["Cast"] == 3
    assert "Gather f16[100,8]" in net.dump
    assert ":f32[2,4] = MatMul" in net.dump


def test_a_cache_of_halves_is_joined_as_it_is(net):
    past, new = (net.input(data=net.floats(rows, 4).astype(np.float16)) for rows in (9, 1))
    net.optimize(net.Concat(past, net.Neg(new), axis=0))
    assert ":f16[10,4] = Concat" in net.dump


def test_a_models_own_cast_to_halves_still_rounds():
    nodes = [
        make_node("Cast", ["x"], ["half"], to=TensorProto.FLOAT16),
        make_node("Neg", ["half"], ["negated"]),
        make_node("Cast", ["negated"], ["y"], to=TensorProto.FLOAT),
    ]
    inputs = {"x": np.float32([1.0001, 1e6])}
    assert run_inferq(make_model(nodes, inputs, ["y"]), inputs)[0].tolist() == [-1, -np.inf]


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_a_planar_volume_is_pooled_whole(net, op):
    x = net.Relu(net.input(2, 4, 5, 6, 20))
    assert net.optimize(getattr(net, op)(x, kernel_shape=[2, 2, 2]))[op] == 1


@pytest.mark.parametrize("exponent", [0.5, -0.5])
def test_a_half_power_stays_one_operator(net, exponent):
    assert net.optimize(net.Pow(net.input(30, 50), exponent)) == {"Pow": 1}


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("op", ["Conv", "MaxPool", "AveragePool"])
def test_volumes_become_batches_of_images(net, rng, op):
    kernel = ints(rng, 1, 3, 3)
    window = {
        "strides": ints(rng, 1, 2, 3),
        "dilations": ints(rng, 1, 2, 3),
        "pads": [ints(rng, 0, size - 1) for size in kernel * 2],
    }
    x = net.input(2, 4, *ints(rng, 5, 8, 3), symbolic=pick(rng, [], [0, 2, 3, 4]))
    if op == "Conv":
        groups = pick(rng, 1, 2, 4)
        y = net.Conv(
            x, net.floats(4, 4 // groups, *kernel) / 4, net.floats(4), group=groups, **window
        )
    else:
        counting = {"count_include_pad": pick(rng, 0, 1)} if op == "AveragePool" else {}
        x = net.Conv(x, net.floats(4, 4, 1, 1, 1))
        y = getattr(net, op)(
            x, kernel_shape=kernel, ceil_mode=pick(rng, 0, 1), **window, **counting
        )
    net.optimize(y)
    kernels = re.findall(rf"= {op} .*kernel_shape={{(.*?)}}", net.dump)
    # A depthwise layer is one for each tap along the depth.
    count = 2 if op != "Conv" else kernel[0] if groups == 4 else 1
    assert [each.count(",") for each in kernels] == [1] * count


@pytest.mark.parametrize("seed", range(12))
def test_convolutions_with_computed_weights_become_products(net, rng):
    axes, groups = ints(rng, 1, 3), pick(rng, 1, 2, 4)
    kernel = ints(rng, 1, 3, axes)
    window = {name: ints(rng, 1, 2, axes) for name in ("strides", "dilations")}
    x = net.input(2, 4, *ints(rng, 5, 8, axes), symbolic=pick(rng, [], [0, 2]))
    weights = net.input(8, 4 // groups, *kernel, symbolic=pick(rng, [], [0]))
    bias = pick(rng, None, net.floats(8), net.input(8))
    y = net.Conv(x, weights, bias, group=groups, pads=ints(rng, 0, 2, 2 * axes), **window)
    assert "Conv" not in net.optimize(y)


@pytest.mark.parametrize("window", [[3], [1, 2], [2, 1, 3]])
def test_transposed_convolutions_decompose_over_any_axes(net, window):
    x = net.input(2, 5, *[3, 4, 2][: len(window)], symbolic=[0, 2])
    y = net.ConvTranspose(x, net.floats(5, 3, *window), net.floats(3), strides=window)
    assert "ConvTranspose" not in net.optimize(y)


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        *[("Pow", [exponent], {}) for exponent in (3.0, 4.0)],
        ("ReduceL1", [[0]], {}),
        ("ReduceL2", [[-1]], {"keepdims": 0}),
        ("ReduceL2", [], {"noop_with_empty_axes": 1}),
        ("ReduceSumSquare", [], {}),
        ("LogSoftmax", [], {}),
        ("LogSoftmax", [], {"axis": 0}),
        ("Softsign", [], {}),
        ("Selu", [], {}),
        ("Selu", [], {"alpha": 2.0, "gamma": 0.5}),
    ],
)
def test_large_operators_are_decomposed_into_kernels(net, op, operands, attributes):
    assert op not in net.optimize(getattr(net, op)(net.input(30, 50), *operands, **attributes))


@pytest.mark.parametrize(("left", "right"), [((2, 30, 40), (40,)), ((40,), (2, 40, 30))])
def test_vectors_become_rows(net, left, right):
    net.optimize(net.MatMul(net.input(*left), net.input(*right)))
    assert ":f32[2,1,30] = MatMul" in net.dump
