"""A program that imports inferq.openvino, but still takes some names from the real package."""

import openvino
import pytest

import inferq.openvino as ov


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("PERFORMANCE_HINT", openvino.properties.hint.PerformanceMode.THROUGHPUT),
        ("INFERENCE_PRECISION_HINT", openvino.Type.f32),
        ("NUM_STREAMS", openvino.properties.streams.Num.AUTO),
    ],
)
def test_a_value_of_the_real_package_is_named_as_the_cause(key, value):
    with pytest.raises(RuntimeError, match="comes from the real openvino package"):
        ov.Core().set_property("CPU", {key: value})
