"""OpenVINO's Python API on inferq's engine. See docs/openvino.md."""

import sys

from . import _opset, layout_helpers, preprocess, properties, utils
from ._absent import absent, absent_class
from ._compiled import CompiledModel
from ._entry import Core, Version, compile_model, get_version
from ._layout import Layout
from ._model import Model, get_batch, set_batch
from ._nodes import ConstOutput, Input, Node, Output
from ._queue import AsyncInferQueue
from ._request import InferRequest, ProfilingInfo
from ._rt_info import OVAny, RTMap
from ._shapes import Dimension, PartialShape, Shape
from ._state import VariableState
from ._tensor import Tensor
from ._types import Type

Symbol = absent_class("openvino.Symbol")
convert_model = absent("openvino.convert_model")
save_model = absent("openvino.save_model")
serialize = absent("openvino.serialize")

__version__ = get_version()
__all__ = [
    "AsyncInferQueue",
    "CompiledModel",
    "ConstOutput",
    "Core",
    "Dimension",
    "InferRequest",
    "Input",
    "Layout",
    "Model",
    "Node",
    "OVAny",
    "Output",
    "PartialShape",
    "ProfilingInfo",
    "RTMap",
    "Shape",
    "Symbol",
    "Tensor",
    "Type",
    "VariableState",
    "Version",
    "compile_model",
    "convert_model",
    "get_batch",
    "get_version",
    "layout_helpers",
    "preprocess",
    "properties",
    "save_model",
    "serialize",
    "set_batch",
    "utils",
]

_NEWEST_OPSET = 17
_OPSETS = {f"opset{number}": _opset for number in range(1, _NEWEST_OPSET + 1)}

globals().update(_OPSETS)
sys.modules.update({f"{__name__}.{name}": module for name, module in _OPSETS.items()})

from . import runtime as runtime  # noqa: E402  (it takes the names above)
