"""Layers that round to a type narrower than the one they compute in, against OpenVINO."""

import numpy as np
import openvino
import pytest

import inferq
from ir_support import ops, run_peer


def round_trip(value, name):
    return ops.convert(ops.convert(value, getattr(openvino.Type, name)), np.float32)


@pytest.mark.parametrize("name", ["nf4", "f4e2m1", "f8e4m3", "f8e5m2", "f8e8m0"])
def test_convert_to_narrow_floats(name, static_ir):
    spread = static_ir.floats(2000) * 4.0 ** static_ir.rng.integers(-6, 6, 2000)
    values = np.float32([*spread, *np.arange(-64, 65) / 8, 1e30, -1e30, 1e-30])
    x = static_ir.given(np.abs(values[values != 0]) if name == "f8e8m0" else values)
    # OpenVINO's reference has no conversion from f32 to nf4.
    (static_ir.check if name == "nf4" else static_ir.check_reference)(round_trip(x, name))


@pytest.mark.parametrize("name", ["u2", "u4", "i4"])
def test_convert_to_narrow_integers(name, static_ir):
    reals = static_ir.given(np.arange(0, 40, 0.25, np.float32))
    integers = static_ir.given(np.arange(-128, 128).astype(np.int8))
    static_ir.check_reference(round_trip(reals, name), round_trip(integers, name))


@pytest.mark.parametrize("mode", ["bilinear_pillow", "bicubic_pillow"])
def test_pillow_rounds_pixels_between_the_axes(mode, static_ir):
    image = static_ir.given(static_ir.rng.integers(0, 256, (1, 3, 40, 50), np.uint8))
    resized = ops.interpolate(image, np.int64([17, 64]), mode, "sizes", axes=np.int64([2, 3]))
    path = static_ir.save(resized)
    expected = run_peer(path, static_ir.inputs)[0]
    np.testing.assert_allclose(inferq.load(path)(static_ir.inputs)[0], expected.astype(int), atol=1)
