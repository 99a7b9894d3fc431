"""Rewrites keep the graph's answer on data that is not typical: ONNX Runtime runs it as written."""

import numpy as np
import pytest
from onnx import TensorProto

INF, NAN = np.inf, np.nan
LOWEST = float(np.finfo(np.float32).min)
ATTENTION = "inferq.Attention"


def full(shape, number):
    return np.full(shape, number, np.float32)


def scaled(net, shape, scale, offset=0):
    return net.input(data=net.floats(*shape) * np.float32(scale) + np.float32(offset))


@pytest.mark.parametrize(("mean", "spread"), [(1.7e9, 1e4), (300.0, 0.01), (1.0, 1e-5)])
@pytest.mark.parametrize("form", ["Div before", "Div after", "BatchNormalization"])
@pytest.mark.parametrize(("groups", "size"), [(1, 1), (1, 3), (16, 3)])
def test_a_mean_is_subtracted_before_a_convolution(net, mean, spread, form, groups, size):
    x = scaled(net, (1, 16, 6, 6), spread, mean)
    if form == "BatchNormalization":
        statistics = [full(16, number) for number in (1, 0, mean, spread**2)]
        x = net.BatchNormalization(x, *statistics, epsilon=0.0)
    else:
        x = net.Sub(x, mean)
    x = net.Div(x, spread) if form == "Div before" else x
    y = net.Conv(x, net.floats(16, 16 // groups, size, size) / 4, group=groups)
    net.check(net.Div(y, spread) if form == "Div after" else y)


def test_a_large_mean_between_two_layers_stays(net):
    x = net.Conv(scaled(net, (1, 8, 4, 4), 1, 1e6), np.eye(8, dtype=np.float32)[..., None, None])
    assert net.check(net.Conv(net.Sub(x, 1e6), net.floats(8, 8, 1, 1)))["Sub"] == 1


LAYERS = {
    "Conv": lambda n, x, w: n.Conv(x, w[..., None, None]),
    "ConvTranspose": lambda n, x, w: n.ConvTranspose(x, w[..., None, None]),
    "MatMul": lambda n, x, w: n.MatMul(x, w),
}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(("data", "weight", "factor"), [(1e30, 1e-10, 1e-36), (1e-30, 1e10, 1e36)])
def test_a_scale_does_not_take_weights_out_of_range(net, layer, data, weight, factor):
    y = LAYERS[layer](net, scaled(net, (1, 8, 8, 8), data), net.floats(8, 8) * np.float32(weight))
    net.check(net.Mul(y, factor), atol=1e-5 * data * weight * factor)


def test_one_channel_of_huge_data_is_scaled_before_its_weights(net):
    units = np.float32([1e36, 1]).reshape(2, 1, 1)
    x = net.Div(net.input(data=net.floats(1, 2, 4, 4) * units), units)
    weights = net.floats(8, 2, 1, 1) * np.float32([1e-10, 1]).reshape(2, 1, 1)
    weights[:4, 1] = 0
    net.check(net.Conv(x, weights), atol=1e-15)


def test_a_dead_channel_does_not_stop_a_fold(net):
    y = net.Conv(net.input(1, 3, 4, 4), net.floats(2, 3, 1, 1))
    assert net.check(net.Mul(y, np.float32([1e-35, 2]).reshape(2, 1, 1))) == {"Conv": 1}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("count", [7, 25, 49])
def test_an_average_of_counts_is_exact(net, layer, count):
    x = net.input(data=full((1, count, 2, count), 1))
    y = net.Div(LAYERS[layer](net, x, full((count, count), 1)), float(count))
    net.check(net.Equal(y, 1.0))


@pytest.mark.parametrize("layer", [*LAYERS, "LayerNormalization"])
def test_a_shift_there_and_back_rounds(net, layer):
    x, magic = net.input(1, 8, 8, 8), 1.5 * 2**23
    if layer in LAYERS:
        y = LAYERS[layer](net, x, np.eye(8, dtype=np.float32) * np.float32(3.3))
    else:
        y = net.LayerNormalization(x, full(8, 3))
    net.check(net.Sub(net.Add(y, magic), magic))


def test_a_clipped_ramp_subtracts_its_origin_first(net):
    x = net.Sub(scaled(net, (99,), 1e4, 1.7e9), 1.7e9)
    net.check(net.Div(net.Clip(x, 0.0, 1e4), 1e4))


def test_a_limit_just_below_one_is_kept(net):
    p = net.Clip(net.Add(scaled(net, (99,), 2), 0.5), 0.0, 1 - 1e-6)
    net.check(net.Log(net.Sub(1.0, p)))


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("spread", [0, 1])
def test_a_normalizations_mean_is_right_beside_an_offset(net, channels_last, spread):
    """ONNX Runtime's own sums lose these digits, so the reference device is the judge."""
    x = scaled(net, (1, 32, 23, 29), spread, 12345.67)
    x = net.Conv(x, np.eye(32, dtype=np.float32)[..., None, None]) if channels_last else x
    y = net.InstanceNormalization(x, full(32, 1), full(32, 0))
    # Half of the offset's last place is what a mean in f32 must lose.
    net.optimize(y, atol=5.5e-4 * spread)


SPECIAL = np.tile(
    np.float32([-INF, INF, NAN, -0.0, 0, LOWEST, -LOWEST / 4, -1e20, 1e20, -100, 100, 0.3]), 90
)


@pytest.mark.parametrize(
    "build",
    [
        lambda n, x: n.Reciprocal(n.Pow(x, 0.5)),
        lambda n, x: n.Pow(x, -0.5),
        lambda n, x: n.Div(1e9, n.Add(x, 0.0)),
        lambda n, x: n.Div(1e9, n.Sub(x, -0.0)),
        lambda n, x: n.Mul(x, n.Sigmoid(x)),
        lambda n, x: n.Gelu(x),
        lambda n, x: n.Gelu(x, approximate="tanh"),
        lambda n, x: n.Mul(x, n.Tanh(n.Softplus(x))),
        lambda n, x: n.Div(n.Clip(n.Add(x, 3.0), 0.0, 6.0), 6.0),
    ],
)
def test_special_values(net, build):
    net.check(build(net, net.input(data=SPECIAL)))


def test_a_bias_of_zeros_still_vanishes(net):
    assert net.check(net.Add(net.MatMul(net.input(2, 4), net.floats(4, 3)), 0.0)) == {"MatMul": 1}


def test_an_overflow_of_halves_can_be_seen(net):
    x = net.input(data=np.float16([300, 3]))
    net.check(net.IsInf(net.Mul(x, x)))


def attend(net, weigh, queries, keys, values=None):
    scores = net.MatMul(net.input(data=queries, symbolic=[1]), net.input(data=keys, symbolic=[2]))
    values = net.floats(2, keys.shape[2], 8) if values is None else values
    left = net.check(net.MatMul(weigh(scores), net.input(data=values, symbolic=[1])))
    assert left[ATTENTION] == 1


def fill_twice(net, keep, scores, fill):
    scores = net.Add(net.Mul(net.Where(keep, scores, fill), 0.5), net.input(37, symbolic=[0]))
    return net.Where(net.input(data=np.arange(37) % 5 == 0, symbolic=[0]), -2.0, scores)


@pytest.mark.parametrize("queries", [1, 29])
@pytest.mark.parametrize("hidden", [NAN, INF, 1e37])
@pytest.mark.parametrize("fill", [-3.0, -1e9, LOWEST, -INF])
@pytest.mark.parametrize(
    "mask",
    [
        lambda n, keep, s, fill: n.Where(keep, s, fill),
        lambda n, keep, s, fill: n.Where(n.Not(keep), fill, s),
        fill_twice,
    ],
)
def test_a_fill_replaces_any_score(net, queries, hidden, fill, mask):
    keys = net.floats(2, 4, 37)
    keys[..., 30:] = hidden
    kept = np.stack([np.arange(37) < 30, np.zeros(37, bool)])[:, None]
    keep = net.input(data=kept, symbolic=[2])
    attend(net, lambda s: net.Softmax(mask(net, keep, s, fill)), net.floats(2, queries, 4), keys)


def test_a_fill_wins_over_scores_that_are_lower(net):
    keep = net.input(data=np.arange(9) < 5, symbolic=[0])
    queries, keys = full((2, 6, 4), 1e6), -1e6 * np.abs(net.floats(2, 4, 9))
    attend(net, lambda s: net.Softmax(net.Where(keep, s, -1e9)), queries, keys)


@pytest.mark.parametrize("queries", [4, 30])
@pytest.mark.parametrize("guarded", [False, True])
def test_rows_that_would_be_nan(net, queries, guarded):
    rows, mask = net.floats(2, queries, 4), full((queries, 21), 0)
    rows[0, 0, 0], mask[1], mask[2, 20] = NAN, -INF, INF

    def weigh(scores):
        weights = net.Softmax(net.Add(scores, net.input(data=mask, symbolic=[0, 1])))
        return net.Where(net.IsNaN(weights), 0.0, weights) if guarded else weights

    attend(net, weigh, rows, net.floats(2, 4, 21))


@pytest.mark.parametrize(("queries", "keys"), [(1, 7), (30, 1), (1, 1)])
@pytest.mark.parametrize("fills", [False, True])
def test_a_mask_repeats_a_single_query_or_key(net, queries, keys, fills):
    mask = net.floats(30, 7)
    mask = net.input(data=mask > 0 if fills else mask, symbolic=[0, 1])

    def weigh(scores):
        return net.Softmax(net.Where(mask, scores, -4.0) if fills else net.Add(scores, mask))

    attend(net, weigh, net.floats(2, queries, 4), net.floats(2, 4, keys), net.floats(2, 7, 8))


def test_huge_operands_are_scaled_before_their_product(net):
    q, k = (net.Mul(scaled(net, (5, 5), 1e20), 1e-20) for _ in range(2))
    net.check(net.MatMul(net.Softmax(net.MatMul(q, k)), net.input(5, 3)))


def test_one_hot_rows_meet_an_infinity_in_every_row_of_the_table(net):
    table = net.floats(4, 3)
    table[1, 1] = INF
    rows = net.Equal(net.input(data=np.int64([[0], [1], [9], [-1]])), np.arange(4))
    net.check(net.MatMul(net.Cast(rows, to=TensorProto.FLOAT), table))


@pytest.mark.parametrize("symbolic", [[], [0], [2, 3, 4], [0, 2, 3, 4]])
@pytest.mark.parametrize(
    "build",
    [
        lambda n, x: n.AveragePool(x, kernel_shape=[3, 3, 3]),
        lambda n, x: n.AveragePool(n.Mul(x, x), kernel_shape=[3, 3, 3]),
        lambda n, x: n.MaxPool(x, kernel_shape=[2, 2, 2], strides=[2, 2, 2], pads=[1] * 6),
        lambda n, x: n.Conv(x, n.floats(4, 1, 3, 3, 3), group=4),
        lambda n, x: n.ConvTranspose(x, n.floats(4, 2, 2, 2, 2), strides=[2, 2, 2]),
    ],
)
def test_an_empty_batch_of_volumes(net, symbolic, build):
    net.check(build(net, net.input(0, 4, 5, 6, 7, symbolic=symbolic)))


@pytest.mark.parametrize("axis", [2, -1])
@pytest.mark.parametrize("window", [[2, 2], [2, 2, 2]])
def test_an_empty_axis_is_enlarged_to_nothing(net, axis, window):
    shape = [2, 4, *[3] * len(window)]
    shape[axis] = 0
    x = net.input(*shape, symbolic=range(2, len(shape)))
    net.optimize(net.ConvTranspose(x, net.floats(4, 2, *window), strides=window))


def test_an_integer_bias_cancels_before_it_is_scaled(net):
    x = net.input(data=200 + net.levels(np.uint8, 5, 64) % 3)
    weights = 100 + net.levels(np.uint8, 64, 16) % 20
    sums = net.Add(net.MatMulInteger(x, weights), -201 * weights.sum(0, dtype=np.int32))
    net.check(net.Mul(net.Cast(sums, to=TensorProto.FLOAT), 0.1))
