"""Rows that no output reads are not computed."""

import re

import numpy as np
import pytest

import inferq
from encoders import END, Encoder, feed, padded, work
from sampling import floats, pick, seeds
from support import assert_same, run_inferq


def product_rows(net):
    """The second size of each MatMul, or "?" if that is not a number."""
    sizes = re.findall(r":f32\[\w+,(\w+)[\w,]*\] = MatMul", net.dump)
    return [size if size.isdigit() else "?" for size in sizes]


@pytest.mark.parametrize("quantized", ["", "static"])
@pytest.mark.parametrize("head", ["first", "last", "sliced"])
def test_the_last_layer_makes_only_keys_and_values_for_every_token(rng, head, quantized):
    inputs = feed(rng, padded(60, 60, longest=60))
    one = inferq.load(Encoder("causal", head=head, quantized=quantized).serialize())
    every = inferq.load(Encoder("causal", head="tokens", quantized=quantized).serialize())
    expected = every(inputs)[0][:, {"first": 0, "last": -1, "sliced": slice(-1, None)}[head]]
    assert_same([one(inputs)[0]], [expected], atol=0.05 if quantized else 1e-4)
    assert work(one, inputs) < 0.6 * work(every, inputs)
    kinds = [[step.arithmetic for step in model.profile(inputs)] for model in (one, every)]
    assert kinds[0].count("i8") == kinds[1].count("i8")


@pytest.mark.parametrize("index", [0, 3, -1])
def test_any_row_of_a_fixed_length(net, index):
    x = net.Add(net.input(2, 5, 8), net.floats(5, 8))
    y = net.Add(net.MatMul(net.Relu(net.MatMul(x, net.floats(8, 16))), net.floats(16, 8)), x)
    y = net.Reshape(net.Softmax(net.Reshape(y, [2, 5, 2, 4])), [-1, 5, 8])
    net.optimize(net.Gather(net.Mul(y, net.input(2, 1, 8)), np.int64(index), axis=1), atol=1e-4)
    assert product_rows(net) == ["1", "1"]


@pytest.mark.parametrize(
    "between",
    [
        lambda net, y: net.Softmax(y, axis=1),
        lambda net, y: net.LayerNormalization(y, net.floats(5, 8), axis=1),
        lambda net, y: net.Sub(y, net.ReduceMean(y, [1])),
        lambda net, y: net.CumSum(y, np.int64(1), reverse=1),
        lambda net, y: net.Reshape(y, [2, 10, 4]),
        lambda net, y: net.Reshape(y, [5, 2, 8]),
        lambda net, y: net.Pad(y, [0, 1, 0, 0, 0, 0]),
        lambda net, y: net.Add(y, net.Gather(y, [2], axis=1)),
        lambda net, y: net.DequantizeLinear(*net.DynamicQuantizeLinear(y, outputs=3)),
    ],
)
def test_nodes_that_mix_the_rows_need_them_all(net, between):
    y = net.MatMul(net.input(2, 5, 8), net.floats(8, 8))
    net.optimize(net.Gather(between(net, y), np.int64(0), axis=1), atol=1e-4)
    assert product_rows(net) == ["5"]


def test_rows_that_are_outputs_or_are_counted_stay(net):
    x = net.input(2, 5, 8, symbolic=[1])
    shown = net.MatMul(x, net.floats(8, 8))
    counted = net.MatMul(net.Slice(x, [1], [END], [1]), net.floats(8, 8))
    counted = net.Add(counted, net.input(2, 4, 8, symbolic=[1]))
    rows = [net.Gather(y, np.int64(0), axis=1) for y in (shown, counted)]
    assert net.optimize(*rows, shown, net.Shape(counted))["Slice"] == 1


def test_a_row_that_may_be_missing_is_still_an_error(net):
    x = net.input(2, 5, 8, symbolic=[1])
    y = net.Add(net.MatMul(x, net.floats(8, 8)), net.input(2, 5, 8, symbolic=[1]))
    for index, length in ((0, 0), (-1, 0), (3, 2)):
        model = net.serialize(net.Gather(y, np.int64(index), axis=1))
        with pytest.raises(inferq.Error, match="out of data bounds"):
            run_inferq(model, dict.fromkeys(["input0", "input1"], net.floats(2, length, 8)))


@seeds(30)
def test_sizes_that_broadcast_only_at_run_time(net, rng):
    x, other = (net.input(3, 4, 2, 4, symbolic=[0, 1]) for _ in range(2))
    y = net.Add(net.MatMul(x, net.floats(4, 4)), other)
    batch = net.Shape(pick(rng, x, other, y), end=1)
    y = net.MatMul(net.Reshape(y, net.Concat(batch, [-1, 8], axis=0)), net.floats(8, 5))
    start, end = pick(rng, (0, 1), (-1, END), (1, 2), (-2, -1))
    model = net.serialize(net.Slice(y, [start], [end], [1]))
    for _ in range(4):
        shapes = [(pick(rng, 1, 3), pick(rng, 1, 4), 2, 4) for _ in range(2)]
        inputs = {f"input{i}": floats(rng, *shape) for i, shape in enumerate(shapes)}
        assert_same(run_inferq(model, inputs), run_inferq(model, inputs, device="reference"))
