"""The real package's classes from before the takeover, and passing values and errors to it."""

from collections.abc import Sequence
from typing import Any

import onnxruntime
from numpy.typing import NDArray

from .._binding import value_at
from .._session import InferenceSession as Engine
from .._types import UnsupportedValue, onnx_type_of
from .._value import OrtValue, require_cpu
from ..capi import onnxruntime_pybind11_state as state

InferenceSession: Any = onnxruntime.InferenceSession
IOBinding: Any = onnxruntime.IOBinding
RunOptions: Any = onnxruntime.RunOptions
SessionOptions: Any = onnxruntime.SessionOptions

ENGINE_ERRORS: tuple[type[Exception], ...] = tuple(
    kind for kind in vars(state).values() if isinstance(kind, type)
)


def public_methods(kind: type) -> list[str]:
    return [name for name in dir(kind) if name[0] != "_" and callable(getattr(kind, name))]


def translate(error: Exception) -> Exception:
    """The same error in the class that programs catch."""
    if not isinstance(error, ENGINE_ERRORS):
        return error
    kind: type[Exception] = getattr(
        onnxruntime.capi.onnxruntime_pybind11_state, type(error).__name__
    )
    return kind(*error.args)


def require_numbers(engine: Engine, names: Sequence[str] | None) -> None:
    """Python can make the peer's values only from arrays of numbers."""
    for port in engine._model.outputs:
        is_numeric = " " not in port.type and onnx_type_of(port.dtype)
        if not is_numeric and (not names or port.name in names):
            raise UnsupportedValue(f"inferq's OrtValue cannot hold {port.name!r}, a {port.type}")


class Borrowed(OrtValue):
    """inferq's value on the memory of the peer's."""

    def __init__(self, owner: Any) -> None:
        if not owner.is_tensor():
            raise UnsupportedValue(f"inferq's OrtValue cannot hold a {owner.data_type()}")
        require_cpu(owner.device_name())
        super().__init__(value_at(owner.data_ptr(), owner.element_type(), owner.shape()).numpy())
        self.owner = owner


def value_of(array: NDArray[Any]) -> Any:
    """A copy, because the peer's `numpy()` would not keep a shared array alive."""
    element_type = onnx_type_of(array.dtype)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, element_type)
    Borrowed(value).update_inplace(array)
    return value
