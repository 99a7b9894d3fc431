"""A compiled model's ports, and the conversion of inputs and results by them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ._model import find_port, is_port, match_port
from ._nodes import Output
from ._shapes import format_sizes
from ._tensor import Tensor
from ._types import Array

# Positions of inputs, each with an array of the right type or a checked tensor.
Feed = list[tuple[int, Any]]


def _index_ports(ports: Sequence[Output]) -> dict[object, int]:
    return {
        key: index
        for index, port in reversed(list(enumerate(ports)))
        for key in (index, port, *port.names)
    }


def check_tensor(tensor: Tensor, port: Output, index: int, kind: str) -> Tensor:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"Expected a Tensor, not {type(tensor)}")
    value = port._value
    if tensor._type is not value.type:
        raise RuntimeError(
            f"ParameterMismatch: Failed to set tensor for {kind} with precision: "
            f"{tensor._type.name}, since the model {kind} tensor precision is: {value.type.name}"
        )
    if value.shape.is_static and value.shape._for_engine() != list(tensor._array.shape):
        raise RuntimeError(
            f"Can't set the {kind} tensor with index: {index}, because the model {kind} "
            f"(shape={value.shape}) and the tensor (shape={tensor.shape}) are incompatible"
        )
    return tensor


class Signature:
    def __init__(self, inputs: Sequence[Output], outputs: Sequence[Output]) -> None:
        self.inputs = inputs
        self.outputs = outputs
        self.result_keys = outputs
        self.make_results: Callable[[Signature, Sequence[Array]], OVDict] = OVDict
        self.output_index = _index_ports(outputs)
        self._input_index = _index_ports(inputs)
        self._has_one_input = len(inputs) == 1
        self.has_dynamic_output = [port.partial_shape.is_dynamic for port in outputs]
        self._dtypes = [port.element_type.to_dtype() for port in inputs]
        self._fixed_shapes = [
            tuple(port.shape) if port.partial_shape.is_static else None for port in inputs
        ]

    def locate(self, key: str | Output) -> tuple[bool, int]:
        """Whether the name or port is an output's, and its position."""
        if key in self.output_index and not (isinstance(key, str) and key in self._input_index):
            return True, self.output_index[key]
        for is_output, ports in enumerate((self.inputs, self.outputs)):
            if (index := match_port(ports, key)) is not None:
                return bool(is_output), index
        raise RuntimeError(f"Port for tensor name {key} was not found.")

    def prepare(self, inputs: Any, share: bool) -> Feed:
        """Casts the inputs, and copies them unless they are to be shared."""
        if type(inputs) is np.ndarray and self._has_one_input:
            return [(0, self._convert(0, inputs, share))]
        if isinstance(inputs, (dict, Mapping)):
            if type(inputs) is not dict and hasattr(inputs, "to_tuple"):
                return self.prepare(inputs.to_tuple(), share)  # another model's results
            feed = []
            for key, data in inputs.items():
                index = self._input_index.get(key)
                index = self._find_input(key) if index is None else index
                feed.append((index, self._convert(index, data, share)))
            return feed
        if inputs is None:
            return []
        if isinstance(inputs, tuple) or (isinstance(inputs, list) and self._is_several(inputs)):
            return self.prepare(dict(enumerate(inputs)), share)
        return [(find_port(self.inputs, None, "input"), self._convert(0, inputs, share))]

    def own_tensor(self, given: Any) -> Any:
        """Where the redirect takes in the real package's tensors."""
        return given

    def _is_several(self, items: list[Any]) -> bool:
        """A list of numbers or of lists is the data itself, if the model has one input."""
        return not (self._has_one_input and items and np.isscalar(self._first_leaf(items)))

    @staticmethod
    def _first_leaf(items: Any) -> Any:
        while isinstance(items, list) and items:
            items = items[0]
        return items

    def _find_input(self, key: object) -> int:
        if not (isinstance(key, (int, str)) or is_port(key)):
            raise TypeError(f"Incompatible key type for input: {key}")
        if isinstance(key, str):
            names = sorted(name for port in self.inputs for name in port.names)
            raise RuntimeError(f"Port for tensor name {key} was not found. The inputs are {names}")
        return find_port(self.inputs, key, "input")

    def _convert(self, index: int, data: Any, share: bool) -> Array | Tensor:
        if type(data) is np.ndarray:
            array = data
        elif isinstance(tensor := self.own_tensor(data), Tensor):
            return check_tensor(tensor, self.inputs[index], index, "input")
        else:
            array = np.asarray(data)
            if array.dtype.kind in "OSU":
                raise TypeError(f"Incompatible inputs of type: {type(data)}")
        expected = self._fixed_shapes[index]
        if array.ndim == 0 and expected != ():
            array = array.reshape(self._shape_of_one(index))
        if array.shape != expected and expected is not None:
            raise RuntimeError(
                "The input tensor size is not equal to the model input type: "
                f"got {format_sizes(array.shape)} expecting {format_sizes(expected)}."
            )
        return array.astype(self._dtypes[index], "C", copy=not share)

    def _shape_of_one(self, index: int) -> tuple[int, ...]:
        """A scalar stands for the one element of an input of any rank."""
        sizes = self.inputs[index]._value.shape._for_engine()
        return () if sizes is None or any(size > 1 for size in sizes) else (1,) * len(sizes)


class OVDict(Mapping[Any, Array]):
    """A run's results, by port, position or name. Iteration gives the ports."""

    __slots__ = ("_arrays", "_signature")

    def __init__(self, signature: Signature, arrays: Sequence[Array]) -> None:
        self._signature = signature
        self._arrays = arrays

    def __getitem__(self, key: Any) -> Array:
        if not (isinstance(key, (int, str, Output)) or is_port(key)):
            raise TypeError(f"Unknown key type: {type(key)}")
        index = self._signature.output_index.get(key)
        if index is None and is_port(key):
            index = match_port(self._signature.outputs, key)
        if index is not None:
            return self._arrays[index]
        if isinstance(key, int) and -len(self) <= key < 0:
            return self._arrays[key]
        raise KeyError(key)

    def __iter__(self) -> Iterator[Output]:
        return iter(self._signature.result_keys)

    def __len__(self) -> int:
        return len(self._arrays)

    def names(self) -> tuple[set[str], ...]:
        return tuple(port.names for port in self)

    def to_dict(self) -> dict[Output, Array]:
        return dict(self)

    def to_tuple(self) -> tuple[Array, ...]:
        return tuple(self._arrays)

    def __repr__(self) -> str:
        return repr(self.to_dict())
