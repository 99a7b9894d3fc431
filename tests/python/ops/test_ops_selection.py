"""Einsum, the losses, and the operators that sample, select or place, against ONNX Runtime."""

import numpy as np
import pytest

import inferq
from sampling import check, floats, ints, maybe, pick, seeds
from support import DEVICES, assert_same, operator_model, run_inferq


@seeds(60)
def test_einsum(rng):
    sizes = dict(zip("abcdE", ints(rng, 1, 4, 5), strict=True))
    terms = ["".join(rng.choice(list(sizes), ints(rng, 0, 3))) for _ in range(ints(rng, 1, 3))]
    stack = pick(rng, (), (), (2,), (3, 2))
    dtype = pick(rng, np.float32, np.float64, np.int64)
    operands = []
    for term in terms:
        own = {letter: pick(rng, 1, *[size] * 7) for letter, size in sizes.items()}
        shape = [*(pick(rng, 1, size) for size in stack[ints(rng, 0, 1) :]), *map(own.get, term)]
        operands.append(rng.integers(-3, 4, shape).astype(dtype))
    dots = "..." if stack else ""
    letters = rng.permutation(sorted(set("".join(terms))))
    result = pick(rng, "", " -> " + "".join(letters[: ints(rng, 0, 4)]) + dots)
    equation = ",".join(dots + term for term in terms) + result
    model, inputs = operator_model("Einsum", operands, dynamic=True, equation=equation or " ")
    expected = np.asarray(np.einsum(equation, *operands))
    for device in DEVICES:
        assert_same(run_inferq(model, inputs, device=device), [expected], context=equation)


@pytest.mark.parametrize("equation", ["bhqd,bhkd->bhqk", "bmhw,bnhw->bhwmn", "abcd,ebfd->fa"])
def test_einsum_of_models(rng, equation):
    check(rng, "Einsum", list(floats(rng, 2, 2, 3, 5, 4)), equation=equation)


@pytest.mark.parametrize(
    "equation", ["ij", "ij,jk,kl", "ij,j->i", "ij,jk->ii", "ij,jk->z", "i1,jk", "ij,jk->i-", "..,"]
)
def test_wrong_equations_are_refused(rng, equation):
    with pytest.raises(inferq.Error, match="Einsum"):
        run_inferq(*operator_model("Einsum", list(floats(rng, 2, 3, 3)), equation=equation))


@seeds(10)
def test_losses(rng):
    shape = ints(rng, 2, 5, ints(rng, 2, 4))
    labels = rng.integers(0, shape[1], [shape[0], *shape[2:]])
    labels.flat[0] = 0
    operands = [floats(rng, *shape), labels, maybe(rng, rng.random(shape[1], np.float32))]
    options = {"reduction": pick(rng, "none", "sum", "mean"), "ignore_index": maybe(rng, 1)}
    check(rng, "NegativeLogLikelihoodLoss", operands, **options)
    check(rng, "SoftmaxCrossEntropyLoss", operands, outputs=pick(rng, 1, 2), **options)


@seeds(30)
def test_grid_sample(rng):
    mode = pick(rng, "linear", "nearest", "cubic")
    axes = 2 if mode == "cubic" else pick(rng, 2, 3)
    opset = pick(rng, 16, 20) if axes == 2 else 20
    x = floats(rng, 2, 3, *ints(rng, 2, 6, axes))
    grid = floats(rng, 2, *ints(rng, 1, 9, axes), axes)
    options = {
        "mode": "bi" + mode if opset == 16 and mode != "nearest" else mode,
        "padding_mode": pick(rng, "zeros", "border", "reflection"),
        "align_corners": pick(rng, 0, 1),
    }
    check(rng, "GridSample", [x, grid], opset=opset, **options)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_wild_grid_points_stay_inside(padding):
    grid = np.float32([np.nan, np.inf, -np.inf, 1e38, -1e38, 1e12]).reshape(1, 1, 3, 2)
    operands = [np.ones((1, 1, 3, 3), "f"), grid]
    (result,) = run_inferq(*operator_model("GridSample", operands, padding_mode=padding))
    np.testing.assert_allclose(result, padding != "zeros")


@seeds(4)
def test_affine_grid(rng):
    axes = pick(rng, 2, 3)
    operands = [floats(rng, 2, axes, axes + 1), np.array([2, 3, *ints(rng, 2, 5, axes)])]
    check(rng, "AffineGrid", operands, align_corners=pick(rng, 0, 1))


@seeds(8)
def test_deformed_convolution(rng):
    groups, offset_groups = pick(rng, 1, 2), pick(rng, 1, 2)
    sizes, kernel = np.array(ints(rng, 5, 8, 2)), np.array(ints(rng, 1, 3, 2))
    strides, dilations, pads = ints(rng, 1, 2, 2), ints(rng, 1, 2, 2), ints(rng, 0, 2, 4)
    output = (sizes + pads[:2] + pads[2:] - (kernel - 1) * dilations - 1) // strides + 1
    taps = offset_groups * kernel.prod()
    operands = [
        floats(rng, 2, 4, *sizes),
        floats(rng, 6, 4 // groups, *kernel),
        floats(rng, 2, 2 * taps, *output),
        maybe(rng, floats(rng, 6)),
        maybe(rng, floats(rng, 2, taps, *output)),
    ]
    options = {"strides": strides, "dilations": dilations, "pads": pads}
    check(rng, "DeformConv", operands, group=groups, offset_group=offset_groups, **options)


def boxes(rng, *shape, reach):
    corners = rng.uniform(-1, reach, (*shape, 2))
    return np.concatenate([corners, corners + rng.uniform(0, reach, corners.shape)], -1).astype("f")


@seeds(16)
def test_regions(rng):
    x, regions, images = floats(rng, 2, 3, 9, 11), boxes(rng, 5, reach=9), rng.integers(0, 2, 5)
    height, width, scale = *ints(rng, 1, 4, 2), pick(rng, 0.5, 1.0)
    options = {"mode": pick(rng, "avg", "max"), "sampling_ratio": pick(rng, 0, 1, 9)}
    shifts = pick(rng, None, "half_pixel", "output_half_pixel")
    options |= {"coordinate_transformation_mode": shifts, "opset": 16 if shifts else 10}
    options |= {"output_height": height, "output_width": width, "spatial_scale": scale}
    check(rng, "RoiAlign", [x, regions, images], **options)
    numbered = np.concatenate([images[:, None].astype("f"), regions], 1)
    check(rng, "MaxRoiPool", [x, numbered], pooled_shape=[height, width], spatial_scale=scale)


@seeds(16)
def test_suppression(rng):
    batch, classes, count = ints(rng, 1, 2), ints(rng, 1, 3), pick(rng, 1, 30, 400)
    scores = rng.integers(-5, 50, (batch, classes, count)).astype("f") / 50
    limits = [np.int64([pick(rng, 0, 3, 50, 2**62)]), np.float32([rng.random()])]
    operands = [boxes(rng, batch, count, reach=5), scores, *limits, maybe(rng, np.float32([0.4]))]
    check(rng, "NonMaxSuppression", operands, center_point_box=pick(rng, 0, 1))


@seeds(16)
def test_unique_and_compress(rng):
    shape = ints(rng, 1, 6, ints(rng, 1, 3))
    x = rng.integers(-1, 2, shape).astype(pick(rng, np.float32, np.int64, np.int8))
    axis = maybe(rng, ints(rng, -len(shape), len(shape) - 1))
    check(rng, "Unique", [x], outputs=ints(rng, 1, 4), axis=axis, sorted=pick(rng, 0, 1))
    check(rng, "Compress", [x, rng.random(ints(rng, 1, 9)) < 0.6], axis=axis)


@seeds(8)
def test_placing(rng):
    x = (9 * floats(rng, *ints(rng, 1, 6, 3))).astype(pick(rng, np.float32, np.int64))
    check(rng, "EyeLike", [x[0]], k=ints(rng, -3, 3), dtype=pick(rng, None, 1, 7))
    axes = rng.permutation(3)[: ints(rng, 1, 3)].tolist()
    check(rng, "CenterCropPad", [x, np.array(ints(rng, 1, 9, len(axes)))], axes=axes)
    time = pick(rng, 0, 1)
    lengths = np.array(ints(rng, 0, x.shape[time], x.shape[1 - time]))
    check(rng, "ReverseSequence", [x, lengths], time_axis=time, batch_axis=1 - time)
    check(rng, "Det", [floats(rng, 2, *[ints(rng, 1, 5)] * 2)])


@seeds(8)
def test_columns_and_unpooling(rng):
    axes = ints(rng, 1, 3)
    sizes, kernel = np.array(ints(rng, 5, 8, axes)), np.array(ints(rng, 1, 3, axes))
    strides, dilations = ints(rng, 1, 2, axes), ints(rng, 1, 2, axes)
    # With dilations on three axes, ONNX Runtime departs from ONNX's own evaluation.
    dilations = dilations if axes < 3 else [1] * axes
    pads = ints(rng, 0, 2, 2 * axes)
    output = (sizes + pads[:axes] + pads[axes:] - (kernel - 1) * dilations - 1) // strides + 1
    operands = [floats(rng, 2, 3 * kernel.prod(), output.prod()), sizes, kernel]
    check(rng, "Col2Im", operands, strides=strides, dilations=dilations, pads=pads)
    x = floats(rng, 2, 2, *output)
    places = rng.permutation(x.size).reshape(x.shape)
    shape = maybe(rng, np.array([2, 2, *(output * 2 + 1)]))
    check(rng, "MaxUnpool", [x, places, shape], kernel_shape=[2] * axes, strides=[2] * axes)
