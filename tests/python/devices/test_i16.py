"""The precision i16: its error, and what its bits do not depend on."""

import numpy as np
import pytest

import inferq
from support import operator_model, run_inferq

LAYERS = {
    "matmul": ("MatMul", (9, 2, 384), (384, 200), {}),
    "conv": ("Conv", (3, 64, 9, 9), (96, 64, 3, 3), {"strides": [2, 2], "pads": [1] * 4}),
    "winograd": ("Conv", (3, 64, 14, 14), (96, 64, 3, 3), {"pads": [1] * 4}),
}


def layer(name):
    op, input_shape, weights_shape, attributes = LAYERS[name]
    rng = np.random.default_rng(0)
    operands = [rng.standard_normal(shape, np.float32) for shape in (input_shape, weights_shape)]
    model, inputs = operator_model(op, operands, constant=[1], dynamic=True, **attributes)
    return model, inputs["x0"]


def result(model, x, precision="i16"):
    return run_inferq(model, {"x0": x}, precision=precision)[0]


@pytest.mark.parametrize(("name", "bound"), [("matmul", 2e-4), ("conv", 3e-4), ("winograd", 1e-3)])
def test_the_error_is_that_of_f16(name, bound):
    model, x = layer(name)
    exact = result(model, x, "f32")
    assert np.linalg.norm(result(model, x) - exact) < bound * np.linalg.norm(exact)


@pytest.mark.parametrize("precision", ["f16", "tf32"])
def test_other_names_for_it(precision):
    model, x = layer("matmul")
    np.testing.assert_array_equal(result(model, x, precision), result(model, x))


@pytest.mark.parametrize("name", LAYERS)
def test_neighbours_change_no_bit(name):
    model, x = layer(name)
    x[0] *= 1e6
    x[1].flat[5] = np.inf
    together = result(model, x)
    loaded = inferq.load(model, precision="i16")
    # Requests that wait together run in lockstep.
    requests = [loaded.submit({"x0": item[None]}) for _ in range(4) for item in x]
    for i, request in enumerate(requests):
        np.testing.assert_array_equal(request.result()["y0"][0], together[i % len(x)])


def test_a_row_that_is_not_finite_is_multiplied_in_f32():
    model, x = layer("matmul")
    x[4, 1, 7] = -np.inf
    x[5, 0] *= 1e30
    ours, exact = result(model, x), result(model, x, "f32")
    np.testing.assert_array_equal(ours[4, 1], exact[4, 1])
    np.testing.assert_array_equal(ours[5, 0], exact[5, 0])
