"""IOBinding: inputs and outputs that stay attached between runs."""

import ctypes
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._errors import bare_message, mismatch
from ._options import RunOptions
from ._types import dtype_of, onnx_type_of
from ._value import OrtValue, require_cpu
from .capi import onnxruntime_pybind11_state as state

if TYPE_CHECKING:
    from ._session import InferenceSession


def value_at(address: int, element_type: DTypeLike | int, shape: Sequence[int]) -> OrtValue:
    dtype = dtype_of(element_type)
    size = math.prod(shape) * dtype.itemsize
    if any(length < 0 for length in shape) or (size and not address):
        raise RuntimeError(f"cannot bind the shape {list(shape)} at the address {address}")
    memory: Any = (ctypes.c_char * size).from_address(address) if size else bytearray()
    return OrtValue(np.frombuffer(memory, dtype).reshape(shape))


class IOBinding:
    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, object] = {}
        # None where each run allocates the output.
        self._destinations: dict[str, OrtValue | None] = {}
        self._arrays: dict[str, NDArray[Any] | None] = {}  # the same, as the engine takes them
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: object) -> None:
        if name not in self._session._input_names:
            raise RuntimeError(f"Failed to find NodeArg with name: {name} in the def list")
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue.numpy())

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: DTypeLike | int,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """The caller keeps the memory at `buffer_ptr` alive."""
        require_cpu(device_type)
        self.bind_cpu_input(name, value_at(buffer_ptr, element_type, shape).numpy())

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: DTypeLike | int | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_cpu(device_type)
        if buffer_ptr is None:
            self._bind_output(name, None)
        elif element_type is None or shape is None:
            raise ValueError("an output bound to `buffer_ptr` needs `element_type` and `shape`")
        else:
            self._bind_output(name, value_at(buffer_ptr, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, ortvalue)

    def _bind_output(self, name: str, value: OrtValue | None) -> None:
        self._arrays[name] = None if value is None else value.numpy()
        self._destinations[name] = value

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [value.numpy().copy() for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._destinations.clear()
        self._arrays.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Main memory needs no synchronisation."""

    synchronize_outputs = synchronize_inputs

    def _execute(self, session: "InferenceSession", run_options: RunOptions | None) -> None:
        if not self._destinations:
            raise RuntimeError("Error in execution: At least one output should be requested.")
        try:
            outputs = session._run_into(self._arrays, self._inputs, run_options, self._arrays)
        except (ValueError, state.InvalidArgument, state.Fail, state.NotImplemented) as error:
            problem = isinstance(error, state.InvalidArgument) and self._find_misfit(session)
            raise RuntimeError(f"Error in execution: {problem or bare_message(error)}") from None
        self._results = [
            OrtValue(outputs[name]) if value is None else value
            for name, value in self._destinations.items()
        ]

    def _find_misfit(self, session: "InferenceSession") -> str:
        """In the peer's words. What the ports do not show is in the engine's message."""
        for port in session._model.outputs:
            array, onnx_type = self._arrays.get(port.name), onnx_type_of(port.dtype)
            if array is None or not onnx_type:
                continue
            if problem := mismatch("output", port.name, array, onnx_type, port.shape):
                return problem
        return ""
