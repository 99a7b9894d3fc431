"""Resize beside ONNX Runtime, over many pairs of sizes."""

import numpy as np
import onnxruntime
import pytest
from onnx import helper

import inferq
from sampling import floats, ints
from support import DEVICES, assert_same, make_model

MAPPINGS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
]


def compare(cases, opset=19, **attributes):
    """A case is an image, and its scales or its sizes."""
    image, target = cases[0]
    slot = 1 if opset < 11 else 2 if target.dtype == np.float32 else 3
    op = "Upsample" if opset < 10 else "Resize"
    node = helper.make_node(op, ["x", *[""] * (slot - 1), "target"], ["y"], **attributes)
    inputs = {"x": image, "target": target}
    model = make_model([node], inputs, ["y"], opset=opset, shapes={"x": list("nchw")})
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    peer = onnxruntime.InferenceSession(model, options)
    ours = [inferq.load(model, device=device) for device in DEVICES]
    for image, target in cases:
        feed = {"x": image, "target": target}
        expected = peer.run(None, feed)
        for loaded in ours:
            assert_same([loaded(feed)[0]], expected, atol=1e-4, context=f"{image.shape} {target}")


def by_sizes(rng, count):
    """The first two have exact ties, which f32 misses."""
    pairs = [([14, 20], [19, 6]), ([26, 6], [23, 11])]
    pairs += [(ints(rng, 1, 32, 2), ints(rng, 1, 32, 2)) for _ in range(count)]
    return [(floats(rng, 1, 2, *old), np.array([1, 2, *new])) for old, new in pairs]


def by_scales(rng, count, lowest=4):
    """The first ones leave some sizes, or all, as they are."""
    pairs = [([4, 8], [12, 11]), ([4, 8], [12, 20]), ([4, 8], [12, lowest])]
    pairs += [(ints(rng, 3, 32, 2), ints(rng, lowest, 30, 2)) for _ in range(count)]
    return [
        (floats(rng, 1, 2, *old), np.array([10, 10, *tenths], np.float32) / 10)
        for old, tenths in pairs
    ]


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize("mapping", MAPPINGS)
def test_nearest(rng, mapping, rounding):
    for cases in by_sizes(rng, 30), by_scales(rng, 20):
        compare(cases, coordinate_transformation_mode=mapping, nearest_mode=rounding)


@pytest.mark.parametrize("antialias", [0, 1])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("mapping", MAPPINGS)
def test_interpolation(rng, mapping, mode, antialias):
    for cases in by_sizes(rng, 6), by_scales(rng, 6):
        compare(cases, mode=mode, coordinate_transformation_mode=mapping, antialias=antialias)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("opset", [9, 10])
def test_old_opsets(rng, opset, mode):
    compare(by_scales(rng, 40, 10 if opset == 9 else 4), opset, mode=mode)
