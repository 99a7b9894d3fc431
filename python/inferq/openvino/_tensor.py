"""Tensors, which programs read and write through NumPy views."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from ._nodes import Output
from ._shapes import Shape
from ._types import Array, Type

# Below this, writing over an earlier result costs less than finding out whether it is in use.
_LARGE_BYTES = 1 << 20


class Tensor:
    """Tensor(array, shared_memory=False), Tensor(type, shape), Tensor(array, shape, type) or
    Tensor(port, array=None).

    A request's tensor costs no copy until someone looks at it. While `_live` is false, `_array` may
    also be in other hands and is never written: new contents replace it. The first view makes a
    private copy, and from then on new contents are written in place, where the view sees them.
    A live tensor keeps its `_memory` while it shrinks, and cannot outgrow memory that it borrows.
    A result that is in no other hands `_is_sole`, and needs no private copy.
    """

    __slots__ = ("_array", "_borrows", "_is_sole", "_live", "_memory", "_type")
    _array: Array
    _memory: Array | None  # flat, once the array has had to change its shape within it
    _borrows: bool
    _is_sole: bool
    _live: bool
    _type: Type

    def __init__(
        self,
        array: Any = None,
        shape: Any = None,
        type: Any = None,
        *,
        shared_memory: bool = False,
    ) -> None:
        self._live, self._borrows, self._memory = True, False, None
        self._is_sole = False
        if isinstance(shape, bool):
            shape, shared_memory = None, shape
        if isinstance(array, Output):
            array, shape, type = shape, array.shape, array.element_type
        if isinstance(array, (np.ndarray, np.generic, list)):
            shared = shared_memory or shape is not None
            self._borrows = shared and isinstance(array, np.ndarray)
            self._take(np.asarray(array) if shared else np.array(array, order="C"), shape, type)
        else:
            self._type = Type._of_data(type if array is None else array)
            self._array = np.zeros(tuple(Shape(shape)), self._type.to_dtype())

    def _take(self, array: Array, shape: Any, type: Any) -> None:
        if not array.flags.c_contiguous:
            raise RuntimeError("Passed numpy array must be C contiguous to share its memory")
        self._type = Type._of_data(array.dtype if type is None else type)
        if shape is None:
            self._array = array.astype(self._type.to_dtype(), copy=False)
        else:
            self._array = np.ndarray(tuple(Shape(shape)), self._type.to_dtype(), array.data)

    @classmethod
    def _wrap(cls, array: Array, element_type: Type, live: bool) -> Tensor:
        tensor = cls.__new__(cls)
        tensor._array, tensor._type, tensor._live = array, element_type, live
        tensor._borrows, tensor._memory, tensor._is_sole = False, None, False
        return tensor

    @classmethod
    def _blank(cls, port: Output) -> Tensor:
        """Zeros, with 0 for each dynamic size."""
        sizes = port._value.shape._for_engine()
        shape = [0] if sizes is None else [max(size, 0) for size in sizes]
        return cls._wrap(np.zeros(shape, port.element_type.to_dtype()), port.element_type, False)

    def _store(self, array: Array, is_sole: bool = False) -> None:
        if is_sole and self._is_sole and self._live:
            self._drop_unviewed_memory(array)
        if self._live and (self._array.shape == array.shape or self._reshape_within(array.shape)):
            self._array[...] = array
        else:
            self._array, self._memory, self._live, self._is_sole = array, None, False, is_sole

    def _drop_unviewed_memory(self, replacement: Array) -> None:
        """A large earlier result need not be written over if no view of it is left."""
        whole = self._array.base if isinstance(self._array.base, np.ndarray) else self._array
        if whole.nbytes < _LARGE_BYTES:
            return
        earlier = weakref.ref(whole)
        del whole
        self._array, self._memory, self._live = replacement, None, False
        if (viewed := earlier()) is not None:
            self._array, self._live = viewed, True

    def _reshape_within(self, shape: tuple[int, ...]) -> bool:
        """False if the tensor needs more memory, and may take it."""
        if self._memory is None:
            self._memory = self._array.reshape(-1)
        count = math.prod(shape)
        if count <= self._memory.size:
            self._array = self._memory[:count].reshape(shape)
        elif self._borrows:
            raise RuntimeError(
                f"Could not set new shape: {Shape(shape)}. The tensor shares the memory of an "
                f"array of {self._memory.size} elements, and cannot grow past it"
            )
        return count <= self._memory.size

    def _let_go(self) -> None:
        """Leaves the present array to whoever has it."""
        self._memory, self._live, self._is_sole = None, False, False

    @property
    def data(self) -> Array:
        if not self._live:
            array = self._array if self._is_sole else self._array.copy()
            self._array, self._memory, self._live = array, None, True
        return self._array.view()

    @property
    def bytes_data(self) -> Array:
        return self.data.reshape(-1).view(np.uint8)

    def get_element_type(self) -> Type:
        return self._type

    def get_shape(self) -> Shape:
        return Shape(self._array.shape)

    def set_shape(self, shape: Iterable[int]) -> None:
        """Keeps the leading elements, unless the tensor outgrows its memory."""
        sizes = tuple(Shape(shape))
        if not self._reshape_within(sizes):
            self._array, self._memory = np.zeros(sizes, self._array.dtype), None

    def get_size(self) -> int:
        return self._array.size

    def get_byte_size(self) -> int:
        return self._array.nbytes

    def get_strides(self) -> list[int]:
        return list(self._array.strides)

    def is_continuous(self) -> bool:
        return True

    def copy_from(self, source: Tensor | Array) -> None:
        other = source if isinstance(source, Tensor) else Tensor(source)
        if other._type is not self._type:
            raise RuntimeError(
                f"Tensor element types are not equal: {other._type.name} and {self._type.name}"
            )
        self._store(other._array.copy())

    def copy_to(self, target_tensor: Tensor) -> None:
        target_tensor.copy_from(self)

    element_type = property(get_element_type)
    shape = property(get_shape, set_shape)
    size = property(get_size)
    byte_size = property(get_byte_size)
    strides = property(get_strides)

    def __repr__(self) -> str:
        return f"<Tensor: shape{self.shape} type: {self._type.name}>"
