"""Every quantized form becomes DequantizeLinear nodes that feed a product."""

import numpy as np
import pytest
from onnx import TensorProto

Q, DQ = "QuantizeLinear", "DequantizeLinear"
FAKE = "org.openvinotoolkit.FakeQuantize"


def widened(net, value):
    return net.Cast(value, to=TensorProto.FLOAT)


def fake(net, value, *limits, levels=256):
    limits = limits if len(limits) == 4 else limits * 2
    return net.FakeQuantize(value, *limits, levels=levels, domain="org.openvinotoolkit")


@pytest.mark.parametrize("scale_shape", [(), (6,)])
@pytest.mark.parametrize("zero_shape", [(), (6,)])
def test_dynamic_product(net, scale_shape, zero_shape):
    x, scale, zero = net.DynamicQuantizeLinear(net.input(2, 3, 8, symbolic=[0, 1]), outputs=3)
    sums = net.MatMulInteger(x, net.levels(np.int8, 8, 6), zero, net.levels(np.int8, *zero_shape))
    y = net.Mul(widened(net, sums), net.Mul(scale, net.scales(*scale_shape)))
    assert net.optimize(y) == {"DynamicQuantizeLinear": 1, DQ: 2, "MatMul": 1}


def test_dynamic_convolution_with_its_bias(net):
    x, scale, zero = net.DynamicQuantizeLinear(net.input(1, 3, 5, 5), outputs=3)
    sums = net.ConvInteger(x, net.levels(np.uint8, 4, 3, 3, 3), zero, np.uint8(120), pads=[1] * 4)
    y = net.Add(net.Mul(widened(net, sums), net.Mul(scale, 0.01)), net.floats(1, 4, 1, 1))
    assert net.optimize(y) == {"DynamicQuantizeLinear": 1, DQ: 2, "Conv": 1}


def test_a_scale_for_each_row_leaves_the_integer_product(net):
    sums = net.MatMulInteger(net.input(data=net.levels(np.uint8, 6, 8)), net.levels(np.int8, 8, 6))
    assert "MatMulInteger" in net.optimize(net.Mul(widened(net, sums), net.scales(6, 1)))


@pytest.mark.parametrize("rows", [3, 40])
@pytest.mark.parametrize("has_zero_point", [False, True])
def test_decomposed_weights_stay_bytes_through_a_transpose(net, rows, has_zero_point):
    weights = widened(net, net.levels(np.uint8, rows, 2, 4))
    if has_zero_point:
        weights = net.Sub(weights, widened(net, net.levels(np.uint8, rows, 1, 1)))
    weights = net.Transpose(net.Reshape(net.Mul(weights, net.scales(rows, 1, 1)), [rows, 8]))
    assert net.optimize(net.MatMul(net.input(2, 8), weights)) == {DQ: 1, "MatMul": 1}
    assert f"DequantizeLinear u8[8,{rows}]" in net.dump


@pytest.mark.parametrize(("zero_point", "scale_shape"), [(0.5, (6,)), (1.0, (8, 6))])
def test_weights_with_no_such_form_become_floats(net, zero_point, scale_shape):
    weights = net.Sub(widened(net, net.levels(np.int8, 8, 6)), zero_point)
    y = net.MatMul(net.input(2, 8), net.Mul(weights, net.scales(*scale_shape)))
    assert net.optimize(y) == {"MatMul": 1}


def test_scales_and_bias_go_into_a_quantized_convolution(net):
    weights = net.DequantizeLinear(net.levels(np.int8, 4, 3, 3, 3), 0.01, np.int8(2))
    bias = net.DequantizeLinear(np.arange(4, dtype=np.int32), 0.1)
    y = net.Mul(net.Conv(net.input(1, 3, 5, 5), weights, bias), net.floats(4, 1, 1))
    assert net.optimize(y) == {DQ: 1, "Conv": 1}


def test_dequantized_constants_elsewhere_are_folded(net):
    y = net.Add(net.input(100), net.DequantizeLinear(net.levels(np.int8, 100), 0.01))
    assert net.optimize(y) == {"Add": 1}


@pytest.mark.parametrize(("shape", "axis"), [((), 0), ((30,), 0), ((8,), 1)])
def test_an_embedding_table_stays_bytes(net, shape, axis):
    parameters = net.scales(*shape), net.levels(np.int8, *shape)
    table = net.DequantizeLinear(net.levels(np.int8, 30, 8), *parameters, axis=axis)
    net.optimize(net.Gather(table, net.input(data=np.array([[3, -1, 7]]), symbolic=[1])))
    assert "Gather i8[30,8]" in net.dump


@pytest.mark.parametrize("levels", [256, 255, 16])
def test_fake_quantization_of_activations(net, levels):
    y = fake(net, net.input(200), -0.07, 0.01 * (levels - 8), levels=levels)
    assert net.optimize(y) == {Q: 1, DQ: 1, **({"Clip": 1} if levels < 256 else {})}


@pytest.mark.parametrize("low", [-1.0, np.array([-1.28, -0.7], np.float32)])
def test_other_fake_quantization_stays(net, low):
    assert net.optimize(fake(net, net.input(50, 2), low, 1.27)) == {FAKE: 1}
    assert "stays in floating point" in net.dump


def test_fake_quantization_of_weights(net):
    high = 200 * net.scales(4, 1, 1, 1)
    weights = fake(net, net.floats(4, 3, 3, 3), -high, high, levels=255)
    assert net.optimize(net.Conv(net.input(1, 3, 5, 5), weights)) == {DQ: 1, "Conv": 1}
    assert "i8[4]{0,0,0,0}" in net.dump


@pytest.mark.parametrize(("lowest", "to"), [(0.0, TensorProto.UINT8), (-128.0, TensorProto.INT8)])
def test_the_spelling_that_ir_gives_to_a_quantizing_pair(net, lowest, to):
    levels = net.Cast(fake(net, net.input(200), -1.0, 1.55, lowest, lowest + 255), to=to)
    y = net.Mul(net.Sub(widened(net, levels), lowest + 100), 0.01)
    assert net.optimize(y) == {Q: 1, DQ: 1}


def rearranged(net, x):
    x = net.MaxPool(net.Reshape(x, [1, 2, 6, 6]), kernel_shape=[2, 2])
    return net.Slice(net.Transpose(x, perm=[0, 1, 3, 2]), [1], [4], [3])


@pytest.mark.parametrize("scale", [0.02, -0.02])
def test_dequantization_moves_down_to_the_product(net, scale):
    x = net.DequantizeLinear(net.input(data=net.levels(np.uint8, 72)), scale, np.uint8(9))
    net.optimize(net.MatMul(rearranged(net, x), net.floats(3, 4)))
    assert net.producers("MatMul") == [DQ if scale > 0 else "Slice"]


def test_quantization_moves_up_to_its_producer(net):
    net.optimize(net.QuantizeLinear(rearranged(net, net.Abs(net.input(72))), 0.02))
    assert net.producers(Q) == ["Abs"]


@pytest.mark.parametrize(("zero_point", "left"), [(9, {}), (8, {DQ: 1, Q: 1})])
def test_requantization_cancels_only_with_equal_parameters(net, zero_point, left):
    x = net.DequantizeLinear(net.input(data=net.levels(np.uint8, 4, 5)), 0.02, np.uint8(9))
    y = net.QuantizeLinear(net.Transpose(x), 0.02, np.uint8(zero_point))
    assert net.optimize(y) == {"Transpose": 1, **left}


def test_each_user_gets_its_own_dequantization(net):
    x = net.DequantizeLinear(net.input(data=net.levels(np.uint8, 4, 5)), 0.02)
    outputs = net.MatMul(x, net.floats(5, 3)), net.MatMul(x, net.floats(5, 2)), net.Relu(x)
    assert net.optimize(*outputs)[DQ] == len(outputs)


@pytest.mark.parametrize(("low", "levels"), [(-127.0, 256), (-128.0, 256), (-1.0, 3)])
def test_fake_quantization_keeps_its_ties(net, low, levels):
    x = net.input(data=np.arange(-4, 4, 0.5, dtype=np.float32))
    high = low + levels - 1
    assert FAKE not in net.optimize(fake(net, x, low, high, low, high, levels=levels))
