"""The variables of a stateful model, which each request keeps from one run to the next."""

from __future__ import annotations

from ._nodes import Output
from ._tensor import Tensor
from ._types import Array


class VariableState:
    """Made by InferRequest.query_state. Until a run or a program sets it, it has no elements."""

    def __init__(self, port: Output) -> None:
        self._port = port
        self.name = port.any_name
        self.reset()

    def reset(self) -> None:
        self._array = Tensor._blank(self._port)._array

    @property
    def state(self) -> Tensor:
        """A copy. To change the variable, assign a tensor."""
        return Tensor._wrap(self._array, self._port.element_type, False)

    @state.setter
    def state(self, tensor: Tensor) -> None:
        self._assign(tensor._array)

    def _assign(self, array: Array) -> None:
        self._array = array.astype(self._array.dtype, "C").reshape(array.shape or 1)

    def __repr__(self) -> str:
        return f"<VariableState: {self.name}>"
