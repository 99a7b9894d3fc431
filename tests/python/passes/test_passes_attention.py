"""The forms in which exporters write attention."""

import numpy as np
import pytest
from onnx import TensorProto

ATTENTION = "inferq.Attention"
LOWEST = float(np.finfo(np.float32).min)
# Two sequences of five tokens: one with a gap, and one that is masked throughout.
KEPT = np.array([[1, 0, 1, 1, 0], [0] * 5], bool)
MASK_NODES = {"Unsqueeze": 1, "Where": 1}


def heads(net, count=3):
    """Operands of 2 sequences, 3 heads, 5 tokens and 4 features, from one dynamic input."""
    x = net.input(2, 5, 12, symbolic=[0, 1])
    projections = [net.MatMul(x, net.floats(12, 12) / 3) for _ in range(count)]
    return [net.Transpose(net.Reshape(p, [0, 0, 3, 4]), perm=[0, 2, 1, 3]) for p in projections]


def scores_of(net, queries, keys):
    return net.MatMul(queries, net.Transpose(keys, perm=[0, 1, 3, 2]))


def kept(net):
    return net.Unsqueeze(net.input(data=KEPT, symbolic=[0, 1]), [1, 2])


@pytest.mark.parametrize(
    "masking",
    [
        lambda n, s: s,
        lambda n, s: n.Add(n.Where(kept(n), 0.0, LOWEST), s),
        lambda n, s: n.Mul(n.Add(s, n.input(3, 5, 5, symbolic=[1, 2])), 0.5),
        lambda n, s: n.Where(kept(n), s, -1e9),
        lambda n, s: n.Where(n.Expand(n.Not(kept(n)), n.Shape(s)), LOWEST, s),
        lambda n, s: n.Where(kept(n), n.Add(s, n.input(5, 5, symbolic=[0, 1])), LOWEST),
    ],
)
def test_masks(net, masking):
    q, k, v = heads(net)
    scores = masking(net, net.Div(scores_of(net, q, k), 2.0))
    left = net.optimize(net.MatMul(net.Softmax(scores), v))
    assert (left[ATTENTION], left["MatMul"], left["Expand"]) == (1, 3, 0)
    assert net.producers(ATTENTION)[:3] == ["Transpose"] * 3


def test_the_form_of_the_dynamo_exporter(net):
    q, k, v = heads(net)
    shape = net.Shape(k)
    leading, rows, columns = (net.Slice(shape, [a], [b]) for a, b in [(0, 2), (2, 3), (3, 4)])
    k = net.Transpose(net.Reshape(k, net.Concat([-1], rows, columns, axis=0)), perm=[0, 2, 1])
    k = net.Reshape(k, net.Concat(leading, columns, rows, axis=0))
    root = net.Sqrt(net.Div(1.0, net.Sqrt(net.Cast(columns, to=TensorProto.FLOAT))))
    scores = net.MatMul(net.Mul(q, root), net.Mul(k, root))
    weights = net.Softmax(net.Add(scores, net.Where(kept(net), 0.0, -np.inf)))
    left = net.optimize(net.MatMul(net.Where(net.IsNaN(weights), 0.0, weights), v))
    assert left == {ATTENTION: 1, "MatMul": 3, "Reshape": 3, "Transpose": 3, **MASK_NODES}
    assert "scale={0.5} zero_nan_rows={1}" in net.dump


def test_a_mask_for_every_query_is_narrowed(net):
    q, k, v = heads(net)
    batch, tokens = (net.Gather(net.Shape(q), [axis]) for axis in (0, 2))
    positions = net.Unsqueeze(net.Range(0, net.Squeeze(tokens), 1), [0, 1, 3])
    shape = net.Concat(batch, [-1], tokens, tokens, axis=0)
    shape = net.Where(net.Equal(shape, [-1] * 4), [1] * 4, shape)
    mask = net.Expand(net.And(net.GreaterOrEqual(positions, 0), kept(net)), shape)
    scores = net.Add(scores_of(net, q, k), net.Where(mask, 0.0, LOWEST))
    left = net.optimize(net.MatMul(net.Softmax(scores), v))
    assert left == {ATTENTION: 1, "MatMul": 3, "Reshape": 3, "Transpose": 3, **MASK_NODES}


def test_a_mask_that_enlarges_the_batch_stays_expanded(net):
    q, k, v = (net.input(1, 3, 5, 4) for _ in range(3))
    scores = net.Add(scores_of(net, q, k), net.Expand(net.input(5), [2, 1, 5, 5]))
    assert net.optimize(net.MatMul(net.Softmax(scores), v))[ATTENTION] == 1
    assert "f32[2,1,1,5] = Expand" in net.dump


def test_the_batch_keeps_one_symbol_from_layer_to_layer(net):
    x, mask = net.input(1, 5, 4, symbolic=[0]), net.input(2, 1, 5, symbolic=[0])
    for _ in range(3):
        scores = net.Add(net.MatMul(x, net.Transpose(x, perm=[0, 2, 1])), mask)
        x = net.Add(x, net.MatMul(net.Softmax(scores), x))
    assert net.optimize(x)[ATTENTION] == 3
    lines = [line for line in net.dump.splitlines() if " = Add" in line or ATTENTION in line]
    assert len({line.split()[0].split(":")[1] for line in lines}) == 1


@pytest.mark.parametrize(
    ("weigh", "reason"),
    [
        (lambda n, s: n.Softmax(s, axis=1), "not over the last axis"),
        (lambda n, s: n.Softmax(n.Tanh(s)), "more than a scaled and masked"),
    ],
)
def test_a_near_miss_says_why(net, weigh, reason):
    q, k, v = heads(net)
    assert ATTENTION not in net.optimize(net.MatMul(weigh(net, scores_of(net, q, k)), v))
    assert reason in net.dump


def test_a_mask_with_more_rows_than_the_scores_is_not_fused(net):
    scores = net.Add(net.MatMul(net.input(1, 4), net.input(4, 5)), net.input(3, 5))
    assert ATTENTION not in net.optimize(net.MatMul(net.Softmax(scores), net.input(5, 4)))


def test_probabilities_that_are_an_output_stay(net):
    q, k, v = heads(net)
    weights = net.Softmax(scores_of(net, q, k))
    assert ATTENTION not in net.optimize(net.MatMul(weights, v), weights)
    assert "also used elsewhere" in net.dump


def test_quantized_scores_and_probabilities(net):
    def snap(value, scale, zero_point):
        parameters = (scale, np.uint8(zero_point))
        return net.DequantizeLinear(net.QuantizeLinear(value, *parameters), *parameters)

    q, k, v = (snap(net.input(2, 3, 5, 4), 0.031, 128) for _ in range(3))
    scores = net.Mul(snap(scores_of(net, net.Mul(q, 0.7), k), 0.113, 120), 0.5)
    assert net.optimize(net.MatMul(snap(net.Softmax(scores), 1 / 255, 0), v))[ATTENTION] == 1
    assert net.producers(ATTENTION) == ["DequantizeLinear"] * 3
    assert "score_quantization" in net.dump
    assert "probability_quantization" in net.dump
