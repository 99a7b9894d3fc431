"""The engine's errors in ONNX Runtime's classes and words, which programs match on."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _core, errors
from .._arrays import to_array
from ._types import onnx_type_of, tensor_type_name
from .capi import onnxruntime_pybind11_state as state

GET_THE_PEER = 'run "pip install onnxruntime" and start the program with "python -m inferq"'

_ADVICE = "Please fix either the inputs/outputs or the model."


class Code(NamedTuple):
    exception: type[Exception]
    number: int
    name: str

    def error(self, message: str) -> Exception:
        return self.exception(f"[ONNXRuntimeError] : {self.number} : {self.name} : {message}")


FAIL = Code(state.Fail, 1, "FAIL")
INVALID_ARGUMENT = Code(state.InvalidArgument, 2, "INVALID_ARGUMENT")
NO_SUCHFILE = Code(state.NoSuchFile, 3, "NO_SUCHFILE")
INVALID_PROTOBUF = Code(state.InvalidProtobuf, 7, "INVALID_PROTOBUF")
NOT_IMPLEMENTED = Code(state.NotImplemented, 9, "NOT_IMPLEMENTED")

_CODES: dict[type[Exception], Code] = {
    errors.InvalidArgumentError: INVALID_ARGUMENT,
    errors.NotFoundError: NO_SUCHFILE,
    errors.InvalidModelError: INVALID_PROTOBUF,
    errors.UnsupportedError: NOT_IMPLEMENTED,
}


def code_of(error: errors.Error) -> Code:
    return _CODES.get(type(error), FAIL)


def bare_message(error: Exception) -> str:
    """An exception of `Code.error` without its prefix."""
    return str(error).split(" : ", 3)[-1]


def load_error(error: errors.Error, source: str | bytes) -> Exception:
    message = str(error)
    if isinstance(error, errors.InvalidModelError):
        message = f"Failed to load model because protobuf parsing failed. {message}"
    if isinstance(source, str):
        if not os.path.exists(source):
            message = f"Load model {source} failed. File doesn't exist"
        message = f"Load model from {source} failed:{message}"
    return code_of(error).error(message)


def run_message(error: errors.Error) -> str:
    """For an error of the run itself, whose inputs were accepted."""
    if isinstance(error, errors.CancelledError):
        return "Exiting due to terminate flag being set to true."
    return str(error)


def run_error(error: errors.Error, model: _core.Model, feed: Mapping[str, object]) -> Exception:
    """The peer's wording comes first where it has one, and the engine's advice after it."""
    message = run_message(error)
    if isinstance(error, errors.InvalidArgumentError):
        ports = {name: port for port in model.inputs + model.default_inputs for name in port.names}
        for name, value in feed.items():
            if problem := _input_problem(name, value, ports.get(name)):
                return INVALID_ARGUMENT.error(f"{problem} ({message})")
    return code_of(error).error(message)


def _input_problem(name: str, value: object, port: _core.Port | None) -> str:
    if port is None:
        return f"Invalid input name: {name}"
    if not onnx_type_of(port.dtype):
        return ""
    try:
        is_list = isinstance(value, list | tuple)
        array = np.asarray(value, port.dtype) if is_list else to_array(value)
    except (OverflowError, TypeError, ValueError):  # the engine's message has the cause
        return ""
    return mismatch("input", name, array, onnx_type_of(port.dtype), port.shape)


def mismatch(
    role: str,
    name: str,
    array: NDArray[np.generic],
    onnx_type: int,
    shape: Sequence[int | str | None] | None,
) -> str:
    """How an input or output differs from the type and shape that it should have, if at all."""
    if onnx_type_of(array.dtype) != onnx_type:
        return (
            f"Unexpected {role} data type. Actual: ({tensor_type_name(onnx_type_of(array.dtype))})"
            f" , expected: ({tensor_type_name(onnx_type)})"
        )
    if shape is None or (not shape and array.size == 1):
        return ""
    if array.ndim != len(shape):
        return f"Invalid rank for {role}: {name} Got: {array.ndim} Expected: {len(shape)} {_ADVICE}"
    lines = "".join(
        f" index: {axis} Got: {size} Expected: {expected}\n"
        for axis, (size, expected) in enumerate(zip(array.shape, shape, strict=True))
        if isinstance(expected, int) and size != expected
    )
    heading = f"Got invalid dimensions for {role}: {name} for the following indices"
    return lines and f"{heading}\n{lines} {_ADVICE}"
