"""ONNX's numbers and names for NumPy's types."""

import importlib
import re
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

_NUMBERS = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
    "bfloat16": 16,
}
NUMPY_NAMES = {number: name for name, number in _NUMBERS.items()}
_ONNX_SPELLINGS = {"float32": "float", "float64": "double"}
_PREFIXES = {"bf": "bfloat", "f": "float", "i": "int", "u": "uint"}


class UnsupportedValue(RuntimeError):
    """A type or a place in memory that inferq's OrtValue lacks."""


def onnx_type_of(dtype: np.dtype[Any] | None) -> int:
    """0 for a type that OrtValue lacks."""
    return 0 if dtype is None else _NUMBERS.get(dtype.name, 0)


def port_type_name(engine_name: str) -> str:
    """ONNX's spelling of a type such as "sequence of f32"."""
    first, _, rest = engine_name.partition(" ")
    if first == "optional":
        return f"optional({port_type_name(rest)})"
    if first == "sequence":
        return f"seq({port_type_name(rest.removeprefix('of '))})"
    if first == "map":
        return f"map({_element_name(rest.removeprefix('from '))},tensor(float))"
    return f"tensor({_element_name(engine_name)})"


def _element_name(engine_name: str) -> str:
    name = re.sub(r"^[a-z]+(?=\d)", lambda prefix: _PREFIXES[prefix[0]], engine_name)
    return _ONNX_SPELLINGS.get(name, name)


def tensor_type_name(onnx_type: int) -> str:
    name = NUMPY_NAMES.get(onnx_type, "undefined")
    return f"tensor({_ONNX_SPELLINGS.get(name, name)})"


def dtype_of(element_type: DTypeLike | int) -> np.dtype[Any]:
    """From one of NumPy's types or ONNX's number for it."""
    number = element_type if isinstance(element_type, int) else onnx_type_of(np.dtype(element_type))
    if number not in NUMPY_NAMES:
        raise UnsupportedValue(
            f"inferq has no element type {element_type}; use a numeric one or bool"
        )
    if number == _NUMBERS["bfloat16"]:
        importlib.import_module("ml_dtypes")
    return np.dtype(NUMPY_NAMES[number])
