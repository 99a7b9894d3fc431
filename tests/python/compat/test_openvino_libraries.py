"""What libraries read of OpenVINO on their way to running a model."""

import importlib

import numpy as np
import openvino
import openvino.opset13 as ops
import pytest
from packaging.version import Version

import inferq.openvino
from openvino_support import ov, relu_model

__all__ = ["ov"]

NARROW = ["u1", "u2", "u3", "u4", "u6", "i4", "nf4", "f4e2m1", "f8e4m3", "f8e5m2", "f8e8m0"]


def test_the_release_and_the_build_parse_as_one_version(ov):
    assert Version("-".join(ov.get_version().split("-")[:2])) > Version("2025.4")


@pytest.mark.parametrize("name", [*NARROW, "string"])
def test_narrow_types(name):
    def facts(each):
        numbers = each.bitwidth, each.size, each.real, each.signed, each.integral_number
        return repr(each), each.get_type_name(), each.to_dtype(), numbers

    ours = getattr(inferq.openvino.Type, name)
    assert facts(ours) == facts(getattr(openvino.Type, name))
    with pytest.raises(RuntimeError, match=f"{name} needs the real OpenVINO"):
        inferq.openvino.Tensor(ours, [4])


def test_rt_info(ov, tmp_path):
    saved = relu_model(openvino)
    saved.set_rt_info("4.5", ["exporter", "version"])
    saved.set_rt_info([0.5, 2.0], ["image", "scale", "values"])
    saved.set_rt_info(114, "padding")
    openvino.save_model(saved, tmp_path / "model.xml")
    model = ov.Core().read_model(tmp_path / "model.xml")
    assert "exporter" in model.rt_info and model.rt_info["exporter"]["version"].value == "4.5"
    assert model.get_rt_info("exporter").value == {"version": "4.5"}
    assert model.get_rt_info(["image", "scale", "values"]).aslist(float) == [0.5, 2]
    assert model.get_rt_info("padding").astype(int) == 114
    model.set_rt_info("yes", ["image", "letterbox"])
    assert model.clone().has_rt_info(["image", "letterbox"])
    assert not model.has_rt_info(["image", "mean"])
    with pytest.raises(RuntimeError, match="Cannot get runtime attribute"):
        model.get_rt_info("absent")


def test_sinks(ov, tmp_path):
    step = ops.parameter([2], np.float32)
    total = ops.read_value(step, "total") + step
    saved = openvino.Model([ops.result(total)], [ops.assign(total, "total")], [step])
    openvino.save_model(saved, tmp_path / "model.xml")
    model = ov.Core().read_model(tmp_path / "model.xml")
    assert [sink.get_type_name() for sink in model.get_sinks()] == ["Assign"]
    assert "inferq" not in model.rt_info
    assert relu_model(ov).sinks == []


def test_outputs_have_the_sizes_that_the_file_declares(ov, tmp_path):
    """OpenVINO infers from ranges, which inferq does not keep."""
    data = ops.parameter(openvino.PartialShape("4..8,?"), np.float32, name="data")
    saved = openvino.Model(ops.slice(data, *np.int64([[0], [3], [1]])), [data])
    openvino.save_model(saved, tmp_path / "model.xml")
    model = ov.Core().read_model(tmp_path / "model.xml")
    model.reshape(model.input().partial_shape)
    for each in (model, ov.Core().compile_model(model, "CPU")):
        assert str(each.output().partial_shape) == "[3,?]"


def test_a_reshape_forgets_the_declared_sizes(ov, tmp_path):
    openvino.save_model(relu_model(openvino, [2, 3]), tmp_path / "model.xml")
    model = ov.Core().read_model(tmp_path / "model.xml")
    model.reshape([-1, 3])
    assert str(model.output().partial_shape) == "[?,3]"


@pytest.mark.parametrize(
    "name",
    [
        ".convert_model",
        ".save_model",
        ".Symbol",
        "._offline_transformations.apply_moc_transformations",
        ".passes.Manager",
    ],
)
def test_what_needs_the_real_package_says_so(name):
    module, _, member = f"inferq.openvino{name}".rpartition(".")
    imported = getattr(importlib.import_module(module), member)
    with pytest.raises(RuntimeError, match=f"{member} needs the real OpenVINO"):
        imported()
