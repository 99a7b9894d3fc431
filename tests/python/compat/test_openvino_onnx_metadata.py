"""Where OpenVINO puts an ONNX file's metadata, in which RapidOCR keeps its alphabet."""

import onnx
import pytest
from onnx import helper

from openvino_support import ov

__all__ = ["ov"]


@pytest.mark.parametrize("properties", [{}, {"character": "a\nb", "onnx.infer": "x", "none": ""}])
def test_an_onnx_files_properties_are_the_frameworks(ov, properties, tmp_path):
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "relu", [x], [y])
    saved = helper.make_model(
        graph, producer_name="tool", ir_version=8, opset_imports=[helper.make_opsetid("", 17)]
    )
    helper.set_model_props(saved, properties)
    onnx.save(saved, tmp_path / "model.onnx")
    info = ov.Core().read_model(tmp_path / "model.onnx").clone().get_rt_info()
    found = {name: {key: item.value for key, item in info[name].items()} for name in info}
    assert found == ({"framework": properties} if properties else {})
