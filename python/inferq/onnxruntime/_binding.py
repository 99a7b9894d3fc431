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
            self._destinations[name] = None
        elif element_type is None or shape is None:
            raise ValueError("an output bound to `buffer_ptr` needs `element_type` and `shape`")
        else:
            self._destinations[name] = value_at(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._destinations[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [value.numpy().copy() for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._destinations.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Main memory needs no synchronisation."""

    synchronize_outputs = synchronize_inputs

    def _execute(self, session: "InferenceSession", run_options: RunOptions | None) -> None:
        if not self._destinations:
            raise RuntimeError("Error in execution: At least one output should be requested.")
        try:
            arrays = session.run(list(self._destinations), self._inputs, run_options)
        except (ValueError, state.InvalidArgument, state.Fail, state.NotImplemented) as error:
            raise RuntimeError(f"Error in execution: {bare_message(error)}") from None
        self._results = [
            _store(array, name, destination)
            for array, (name, destination) in zip(arrays, self._destinations.items(), strict=True)
        ]


def _store(array: NDArray[Any], name: str, destination: OrtValue | None) -> OrtValue:
    if destination is None:
        return OrtValue(array)
    onnx_type = onnx_type_of(array.dtype)
    if array.size == destination.numpy().size == 1:
        array = array.reshape(destination.numpy().shape)
    if problem := mismatch("output", name, destination.numpy(), onnx_type, array.shape):
        raise RuntimeError(f"Error in execution: {problem}")
    destination.update_inplace(array)
    return destination
