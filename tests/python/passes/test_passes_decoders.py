"""RMS normalization and rotary embeddings."""

import numpy as np
import pytest

END = 2**63 - 1
INVERSES = {
    "Div": lambda net, mean: net.Div(1.0, net.Sqrt(mean)),
    "Reciprocal": lambda net, mean: net.Reciprocal(net.Sqrt(mean)),
    "Pow": lambda net, mean: net.Pow(mean, -0.5),
}


def mean_square(net, x, axis=-1, **attributes):
    return net.Add(net.ReduceMean(net.Pow(x, 2.0), [axis], **attributes), 1e-5)


@pytest.mark.parametrize("form", INVERSES)
def test_rms_normalization_takes_its_weights(net, form):
    x = net.input(2, 3, 8, symbolic=[0, 1])
    y = net.Mul(x, INVERSES[form](net, mean_square(net, x)))
    assert net.check(net.Mul(net.Add(1.0, net.floats(8)), y)) == {"inferq.RMSNorm": 1}


def test_the_operator_becomes_one_node(net):
    y = net.SimplifiedLayerNormalization(net.input(2, 3, 8), net.floats(8))
    assert net.optimize(y) == {"inferq.RMSNorm": 1}


def test_rms_normalization_keeps_the_sign_of_zero(net):
    x = net.input(data=np.float32([[0, -0.0, 0, -0.0, 1]]))
    y = net.Mul(net.Div(x, net.Sqrt(mean_square(net, x))), np.float32([2, 2, -2, -2, 1]))
    assert net.optimize(net.Reciprocal(y)) == {"inferq.RMSNorm": 1, "Reciprocal": 1}


@pytest.mark.parametrize("flaw", ["axis", "dropped axis", "other value", "root is used"])
def test_other_quotients_are_not_rms_normalization(net, flaw):
    x = net.input(8, 8)
    squared = net.input(8, 8) if flaw == "other value" else x
    axis = 0 if flaw == "axis" else 1
    root = net.Sqrt(mean_square(net, squared, axis, keepdims=int(flaw != "dropped axis")))
    outputs = [net.Div(x, root)] + [root] * (flaw == "root is used")
    assert "inferq.RMSNorm" not in net.optimize(*outputs)


def columns(net, x, start, end, step=1):
    return net.Slice(x, [start], [end], [-1], [step])


def rotated(net, x, upper, lower, angles=(2, 1, 3, 8), axis=-1):
    cosines, sines = (net.input(*angles, symbolic=range(len(angles) - 1)) for _ in "cs")
    return net.Add(net.Mul(x, cosines), net.Mul(net.Concat(upper, lower, axis=axis), sines))


def turned(net, x, angles=(2, 1, 3, 8)):
    return rotated(net, x, net.Neg(columns(net, x, 4, END)), columns(net, x, 0, 4), angles)


@pytest.mark.parametrize("shape", [(2, 5, 3, 8), (1, 5, 1, 8)])
def test_rotary_embeddings(net, shape):
    assert net.check(turned(net, net.input(*shape, symbolic=[0, 2]))) == {"inferq.Rotation": 1}


def test_halves_from_a_split_and_negated_by_a_product(net):
    x = net.input(2, 5, 3, 8)
    lower, upper = net.Split(x, [4, 4], axis=3, outputs=2)
    assert net.check(rotated(net, x, net.Mul(upper, -1.0), lower)) == {"inferq.Rotation": 1}


def test_rotary_embeddings_without_a_batch(net):
    assert net.check(turned(net, net.input(3, 5, 8), (3, 1, 8)))["inferq.Rotation"] == 1


@pytest.mark.parametrize(("start", "others"), [(8, {}), (9, {"Slice": 2, "Concat": 1})])
def test_partial_rotary_embeddings_take_in_exactly_the_rest(net, start, others):
    x = net.input(2, 5, 3, 20, symbolic=[0, 2])
    y = net.Concat(turned(net, columns(net, x, 0, 8)), columns(net, x, start, END), axis=-1)
    assert net.check(y) == {"inferq.Rotation": 1, **others}


FLAWS = {
    "no sign": lambda net, x: (columns(net, x, 4, 8), columns(net, x, 0, 4)),
    "factor": lambda net, x: (net.Mul(columns(net, x, 4, 8), -2.0), columns(net, x, 0, 4)),
    "order": lambda net, x: (net.Neg(columns(net, x, 0, 4)), columns(net, x, 4, 8)),
    "uneven": lambda net, x: (net.Neg(columns(net, x, 3, 8)), columns(net, x, 0, 3)),
    "step": lambda net, x: (net.Neg(columns(net, x, 4, 8)), columns(net, x, 0, 8, 2)),
    "source": lambda net, x: (net.Neg(columns(net, net.Abs(x), 4, 8)), columns(net, x, 0, 4)),
    "first token": lambda net, x: (
        net.Neg(net.Slice(x, [0, 4], [1, 8], [2, 3])),
        net.Slice(x, [0, 0], [1, 4], [2, 3]),
    ),
}


@pytest.mark.parametrize("symbolic", [[], [0, 2]])
@pytest.mark.parametrize("flaw", FLAWS)
def test_other_exchanges_are_not_rotations(net, flaw, symbolic):
    x = net.input(2, 5, 3, 8, symbolic=symbolic)
    assert "inferq.Rotation" not in net.optimize(rotated(net, x, *FLAWS[flaw](net, x)))
