"""Results that involve no rounding, and that a comparison or a threshold may therefore rely on."""

import numpy as np
import pytest
from onnx import helper

from support import check_model, make_model, operator_model, run_inferq

EXACTLY = {"rtol": 0, "atol": 0}


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("counts_padding", [0, 1])
@pytest.mark.parametrize("kernel", [[3], [7], [2, 2], [3, 3], [2, 3], [5, 7]])
def test_an_average_of_counts_is_their_sum_divided_once(rng, kernel, counts_padding, channels_last):
    axes = len(kernel)
    x = rng.integers(-3, 4, (2, 19, 19, 19)[: 2 + axes]).astype(np.float32)
    order = [0, axes + 1, *range(1, axes + 1)] if channels_last else list(range(axes + 2))
    window = {"kernel_shape": kernel, "pads": [size // 2 for size in kernel] * 2}
    nodes = [
        helper.make_node("Transpose", ["x"], ["image"], perm=order),
        helper.make_node(
            "AveragePool", ["image"], ["y"], count_include_pad=counts_padding, **window
        ),
    ]
    check_model(make_model(nodes, {"x": x}, ["y"]), {"x": x}, **EXACTLY)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("count", [41, 47, 49, 98])  # Times their reciprocals, these are not 1.
def test_the_mean_of_a_full_mask_is_one(count, axis, dtype):
    operands = [np.ones((count, count), dtype), np.array([axis])]
    check_model(*operator_model("ReduceMean", operands, constant=[1]), **EXACTLY)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
@pytest.mark.parametrize("limits", [[0], [None, 1], []])
def test_a_missing_limit_of_clip_is_the_largest_finite_number(limits, dtype):
    x = np.array([-np.inf, -2, 2, np.inf, np.nan], dtype)
    operands = [x, *(limit if limit is None else dtype(limit) for limit in limits)]
    check_model(*operator_model("Clip", operands, constant=[1, 2]), **EXACTLY)


def test_an_ordinary_scale_does_not_overflow_a_huge_weight():
    weights = np.float32([3e38, 1]).reshape(1, 2, 1, 1)
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["sums"]),
        helper.make_node("Mul", ["sums", "scale"], ["y"]),
    ]
    inputs = {"x": np.float32([0, 0, 1, 2]).reshape(1, 2, 1, 2)}
    model = make_model(nodes, inputs, ["y"], {"w": weights, "scale": np.float32(64)})
    assert run_inferq(model, inputs)[0].ravel().tolist() == [64, 128]
