"""The variables of a stateful model, which each request keeps from one run to the next."""

from __future__ import annotations

from .._core import State
from ._errors import engine_errors
from ._nodes import Output
from ._tensor import Tensor
from ._types import Array


class VariableState:
    """Made by InferRequest.query_state. Until a run or a program sets it, it has no elements."""

    def __init__(self, state: State, index: int, port: Output) -> None:
        self._state, self._index, self._type = state, index, port.element_type
        self.name = port.any_name

    def reset(self) -> None:
        with engine_errors():
            del self._state[self._index]

    @property
    def state(self) -> Tensor:
        """A copy. To change the variable, assign a tensor."""
        with engine_errors():
            return Tensor._wrap(self._state[self._index], self._type, True)

    @state.setter
    def state(self, tensor: Tensor) -> None:
        self._assign(tensor._array)

    def _assign(self, array: Array) -> None:
        array = array.astype(self._type.to_dtype(), copy=False).reshape(array.shape or 1)
        with engine_errors():
            self._state[self._index] = array

    def __repr__(self) -> str:
        return f"<VariableState: {self.name}>"
