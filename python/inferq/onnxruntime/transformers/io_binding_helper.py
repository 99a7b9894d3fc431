"""Converting between the names of ports' types and NumPy's, PyTorch's and ONNX's types."""

import importlib
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from .._metadata import NodeArg
from .._session import InferenceSession
from .._types import NUMPY_NAMES, dtype_of, tensor_type_name

T = TypeVar("T")

_ONNX_TYPES = {tensor_type_name(number): number for number in NUMPY_NAMES}


def _type_of(ports: Iterable[NodeArg], role: str, name: str) -> str:
    for port in ports:
        if port.name == name:
            return port.type
    raise ValueError(f"{role} name {name} not found")


def _by_port(session: InferenceSession, convert: Callable[[str], T]) -> dict[str, T]:
    return {port.name: convert(port.type) for port in session.get_inputs() + session.get_outputs()}


class TypeHelper:
    @staticmethod
    def get_input_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(ort_session.get_inputs(), "input", name)

    @staticmethod
    def get_output_type(ort_session: InferenceSession, name: str) -> str:
        return _type_of(ort_session.get_outputs(), "output", name)

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        if ort_type not in _ONNX_TYPES:
            raise ValueError(f"{ort_type} not found in map")
        return _ONNX_TYPES[ort_type]

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type:
        dtype = dtype_of(TypeHelper.ort_type_to_onnx_type(ort_type))
        return bool if dtype == np.bool_ else dtype.type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        name = NUMPY_NAMES[TypeHelper.ort_type_to_onnx_type(ort_type)]
        return getattr(importlib.import_module("torch"), name)

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: type) -> Any:
        return getattr(importlib.import_module("torch"), np.dtype(numpy_type).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: object) -> type:
        name = str(torch_type).removeprefix("torch.")
        return bool if name == "bool" else np.dtype(name).type

    @staticmethod
    def get_io_onnx_type_map(ort_session: InferenceSession) -> dict[str, int]:
        return _by_port(ort_session, TypeHelper.ort_type_to_onnx_type)

    @staticmethod
    def get_io_numpy_type_map(ort_session: InferenceSession) -> dict[str, type]:
        return _by_port(ort_session, TypeHelper.ort_type_to_numpy_type)

    @staticmethod
    def get_io_torch_type_map(ort_session: InferenceSession) -> dict[str, Any]:
        return _by_port(ort_session, TypeHelper.ort_type_to_torch_type)
