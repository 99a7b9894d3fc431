"""Folding, tidying and the fusions of floating-point graphs."""

import math

import numpy as np
import pytest
from onnx import TensorProto


def test_constants_are_folded(net):
    weights = net.Transpose(net.Mul(net.floats(30, 8), 2.0))
    assert net.optimize(net.MatMul(net.input(3, 8), weights)) == {"MatMul": 1}


def test_folding_does_not_inflate_constants(net):
    large = net.Expand(net.floats(600), [600, 600])
    assert net.optimize(net.Add(net.input(600), large))["Expand"] == 1


def test_a_shared_constant_is_not_changed_in_place(net):
    x, weights = net.input(1, 4, 5, 5), net.constant(net.floats(8, 4, 3, 3))
    scaled = net.Mul(net.Conv(x, weights), net.floats(8, 1, 1))
    plain = net.Conv(x, weights, strides=[2, 2])
    flat = net.Add(net.input(288), net.Reshape(weights, [-1]))
    assert net.optimize(scaled, plain, flat) == {"Conv": 2, "Add": 1}


def test_repeats_are_merged_only_if_equal(net):
    x = net.input(3, 4)
    same = net.Add(net.Mul(x, 2.0), net.Mul(2.0, x))
    other = net.Add(net.Softmax(x, axis=0), net.Softmax(x, axis=1))
    assert net.optimize(same, other, net.Mul(x, 3.0)) == {"Mul": 2, "Add": 2, "Softmax": 2}


def test_lists_of_strings_are_compared_by_their_text(net):
    x = net.input(3)
    copies = [net.Relu(x, tags=tags) for tags in (["a", "b"], ["a", "b"], ["ab", ""])]
    assert net.optimize(*copies) == {"Relu": 2}


def test_narrowed_sizes_may_be_mixed_with_other_integers(net):
    sizes = net.Cast(net.Shape(net.input(2, 3, symbolic=[0])), to=TensorProto.INT32)
    cache, other = net.Reshape(sizes, [1, 2, 1]), net.input(data=np.int32([[[7]]]))
    net.optimize(
        net.TensorScatter(cache, other),
        net.TensorScatter(cache, np.int32([[[8]]])),
        net.Pad(sizes, [1, 0], np.int32(9)),
        net.Pad(sizes, [1, 0], net.Squeeze(other)),
    )


def test_no_ops_vanish(net):
    x = net.Identity(net.Relu(net.input(2, 3, 4, symbolic=[0])))
    x = net.Transpose(net.Transpose(x, perm=[1, 2, 0]), perm=[2, 0, 1])
    x = net.Reshape(net.Reshape(x, [0, 12]), [0, 3, 4])
    x = net.Slice(net.Cast(x, to=TensorProto.FLOAT), [0], [2**62], [0])
    x = net.Pad(net.Expand(net.Mul(1.0, x), [3, 1]), [0] * 6)
    assert net.optimize(net.Concat(x, axis=0)) == {"Relu": 1}


def test_an_input_or_a_constant_may_become_an_output(net):
    x = net.input(3)
    assert not net.optimize(net.Identity(x), net.Mul(x, 1.0), net.Shape(x))


def test_lookalikes_of_no_ops_stay(net):
    x = net.input(3, 3)
    outputs = [
        net.Transpose(x),
        net.Slice(x, [-1], [-(2**63)], [0], [-1]),
        net.Pad(x, [1, 0, -1, 0]),
        net.Mul(x, np.ones((2, 1, 1), np.float32)),
        net.Sub(0.0, x),
    ]
    assert net.optimize(*outputs).total() == len(outputs)


def size(net, value, axis):
    return net.Unsqueeze(net.Gather(net.Shape(value), axis), [0])


@pytest.mark.parametrize("batch", [0, 2])
def test_reshape_to_own_sizes_gets_a_constant_list(net, batch):
    x = net.input(batch, 5, 12, symbolic=[0, 1])
    target = net.Concat(size(net, x, 0), size(net, x, 1), [3, 4], axis=0)
    assert net.optimize(net.Reshape(x, target)) == {"Reshape": 1}


def test_reshape_to_exchanged_sizes_reads_them_from_the_input(net):
    x = net.input(2, 5, symbolic=[0, 1])
    y = net.Exp(x)
    target = net.Concat(size(net, y, 1), size(net, y, 0), axis=0)
    assert net.optimize(net.Reshape(x, target)) == {"Shape": 2, "Concat": 1, "Reshape": 1}


def test_a_computed_size_may_be_minus_one(net):
    x = net.input(1, symbolic=[0])
    assert net.optimize(net.Equal(net.Sub(net.Shape(x), [2]), [-1]))["Equal"] == 1


def test_split_becomes_slices(net):
    parts = net.Split(net.input(2, 7, symbolic=[0]), [1, 4, 2], axis=-1, outputs=3)
    assert net.optimize(parts[2], parts[0]) == {"Slice": 2}


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize(("op", "channels"), [("Conv", 4), ("ConvTranspose", 6)])
def test_batch_normalization_goes_into_the_weights(net, op, channels, groups):
    weights = net.floats(6, 4 // groups, 3, 3)
    y = getattr(net, op)(net.input(1, channels, 5, 5), weights, group=groups)
    count = 10 - channels
    y = net.BatchNormalization(y, *net.floats(3, count), 1 + net.scales(count))
    assert net.optimize(net.Div(net.Sub(y, 0.5), 3.0)) == {op: 1}


@pytest.mark.parametrize("factors", [np.arange(4), np.full((4, 1, 1), np.inf), np.eye(4)[None]])
def test_other_factors_stay_after_a_convolution(net, factors):
    y = net.Conv(net.input(1, 3, 4, 4), net.floats(4, 3, 1, 1))
    assert net.optimize(net.Mul(y, factors.astype(np.float32))) == {"Conv": 1, "Mul": 1}


def test_a_convolution_with_another_user_keeps_its_weights(net):
    y = net.Conv(net.input(1, 3, 4, 4), net.floats(4, 3, 1, 1))
    assert net.optimize(y, net.Mul(y, 2.0)) == {"Conv": 1, "Mul": 1}


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize(("pad", "left"), [(0, {}), (1, {"Sub": 1})])
def test_a_normalization_between_layers_goes_into_the_second(net, groups, pad, left):
    x = net.Relu(net.Conv(net.input(1, 2, 5, 5), net.floats(4, 2, 1, 1)))
    x = net.Div(net.Sub(x, net.floats(4, 1, 1)), 1 + net.scales(4, 1, 1))
    y = net.Conv(x, net.floats(6, 4 // groups, 3, 3), pads=[pad] * 4, group=groups)
    assert net.optimize(y) == {"Conv": 2, "Relu": 1, **left}


def test_an_input_keeps_its_mean_and_loses_its_scale(net):
    x = net.Div(net.Sub(net.input(1, 4, 5, 5), net.floats(4, 1, 1)), 1 + net.scales(4, 1, 1))
    assert net.optimize(net.Conv(x, net.floats(6, 4, 3, 3))) == {"Conv": 1, "Sub": 1}


@pytest.mark.parametrize(
    ("filling", "mode", "pads_left"),
    [(0.0, "constant", 0), (1.0, "constant", 1), (None, "edge", 1)],
)
def test_only_zero_padding_goes_into_the_convolution(net, filling, mode, pads_left):
    x = net.Pad(net.input(1, 2, 5, 5), [0, 0, 1, 2, 0, 0, 0, 1], filling, mode=mode)
    y = net.Conv(x, net.floats(3, 2, 3, 3), pads=[1, 0, 0, 1])
    assert net.optimize(y)["Pad"] == pads_left


def test_a_scale_goes_into_a_product_and_its_bias(net):
    y = net.Add(net.floats(6), net.MatMul(net.input(2, 3, 4), net.floats(4, 6)))
    y = net.Add(net.Mul(y, net.floats(1, 1, 6)), net.floats(6))
    assert net.optimize(y) == {"MatMul": 1, "Add": 1}


def standardized(net, x, axes, form="Div", variance_axes=None):
    centered = net.Sub(x, net.ReduceMean(x, axes))
    variance = net.Add(net.ReduceMean(net.Pow(centered, 2.0), variance_axes or axes), 1e-3)
    if form == "Div":
        return net.Div(centered, net.Sqrt(variance))
    inverse = net.Pow(variance, -0.5) if form == "Pow" else net.Reciprocal(net.Sqrt(variance))
    return net.Mul(inverse, centered)


@pytest.mark.parametrize("form", ["Div", "Pow", "Reciprocal"])
@pytest.mark.parametrize("axes", [[-1], [1, 2]])
def test_layer_normalization(net, form, axes):
    y = standardized(net, net.input(2, 4, 8, symbolic=[0]), axes, form)
    y = net.Add(net.Mul(y, net.floats(1, 1, 8)), net.floats(8))
    assert net.optimize(y) == {"LayerNormalization": 1}


def test_means_over_other_axes_are_not_layer_normalization(net):
    assert "LayerNormalization" not in net.optimize(standardized(net, net.input(2, 4, 8), [1]))
    assert "not over the last axes" in net.dump


def test_a_mean_over_fewer_axes_than_the_variance_stays(net):
    y = standardized(net, net.input(2, 4, 8), [2], variance_axes=[1, 2])
    assert net.optimize(y) == {"ReduceMean": 1, "Sub": 1, "inferq.RMSNorm": 1}


def test_a_scale_for_each_row_stays_after_normalization(net):
    y = net.Mul(standardized(net, net.input(8, 8), [-1]), net.floats(8, 1))
    assert net.optimize(y) == {"LayerNormalization": 1, "Mul": 1}


ROOT = math.sqrt(2 / math.pi)
GELU_GATES = [
    lambda n, x: n.Erf(n.Div(x, math.sqrt(2))),
    lambda n, x: n.Erf(n.Mul(math.sqrt(0.5), x)),
    lambda n, x: n.Tanh(n.Mul(n.Add(x, n.Mul(n.Pow(x, 3.0), 0.044715)), ROOT)),
    lambda n, x: n.Tanh(n.Mul(n.Mul(x, ROOT), n.Add(1.0, n.Mul(n.Mul(x, 0.044715), x)))),
]
GELU_ORDERS = [
    lambda n, x, gate: n.Mul(n.Mul(x, n.Add(gate, 1.0)), 0.5),
    lambda n, x, gate: n.Mul(n.Mul(x, 0.5), n.Add(1.0, gate)),
    lambda n, x, gate: n.Mul(n.Div(n.Add(gate, 1.0), 2.0), x),
    lambda n, x, gate: n.Mul(x, n.Add(0.5, n.Mul(gate, 0.5))),
]


@pytest.mark.parametrize("gate", GELU_GATES)
@pytest.mark.parametrize("order", GELU_ORDERS)
def test_gelu(net, gate, order):
    x = net.input(50, symbolic=[0])
    assert net.optimize(order(net, x, gate(net, x))) == {"Gelu": 1}


def relu6(net, x, shift=3.0):
    return net.Clip(net.Add(x, shift), 0.0, 6.0)


@pytest.mark.parametrize(
    ("build", "op"),
    [
        (lambda n, x: n.Mul(n.Sigmoid(x), x), "Swish"),
        (lambda n, x: n.Mul(x, n.Sigmoid(n.Mul(x, 1.702))), "Swish"),
        (lambda n, x: n.Mul(x, n.HardSigmoid(x, alpha=1 / 6)), "HardSwish"),
        (lambda n, x: n.Div(n.Mul(x, relu6(n, x)), 6.0), "HardSwish"),
        (lambda n, x: n.Mul(x, n.Div(relu6(n, x), 6.0)), "HardSwish"),
        (lambda n, x: n.Mul(relu6(n, x, 2.0), 1 / 6), "HardSigmoid"),
        (lambda n, x: n.Mul(x, n.Tanh(n.Softplus(x))), "Mish"),
        (lambda n, x: n.Mul(x, n.Tanh(n.Log(n.Add(n.Exp(x), 1.0)))), "Mish"),
        (lambda n, x: n.Pow(x, 2.0), "Mul"),
    ],
)
def test_activations(net, build, op):
    assert net.optimize(build(net, net.input(data=4 * net.floats(50)))) == {op: 1}


@pytest.mark.parametrize(
    "build",
    [
        lambda n, x: n.Mul(n.Sigmoid(n.Neg(x)), x),
        lambda n, x: n.Mul(x, n.HardSigmoid(x)),
        lambda n, x: n.Div(n.Mul(x, relu6(n, x, 2.0)), 6.0),
        lambda n, x: n.Div(n.Mul(x, relu6(n, x)), 5.0),
        lambda n, x: GELU_ORDERS[0](n, x, n.Erf(n.Div(x, 1.4))),
        lambda n, x: n.Mul(n.Mul(x, n.Add(GELU_GATES[0](n, x), 2.0)), 0.5),
    ],
)
def test_lookalikes_of_activations_stay(net, build):
    left = net.optimize(build(net, net.input(data=4 * net.floats(50))))
    assert not {"Swish", "HardSwish", "Gelu"} & set(left)


def test_a_gate_with_another_user_stays(net):
    x = net.input(9)
    gate = net.Sigmoid(x)
    assert net.optimize(gate, net.Mul(x, gate)) == {"Sigmoid": 1, "Mul": 1}


def test_a_long_chain_is_handled(net):
    x = net.Relu(net.input(2, 3))
    for _ in range(10_000):
        x = net.Transpose(x)
    assert net.optimize(x) == {"Relu": 1}
