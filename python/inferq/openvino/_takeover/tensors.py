"""The real package's tensors, behind the interface that inferq's requests use."""

from __future__ import annotations

from functools import cache
from typing import Any

from .._tensor import Tensor
from .._types import Array, Type
from .peer import ov

# NumPy has none of these, so the engine takes and gives them in a type that holds them exactly.
WIDER = {
    **dict.fromkeys(["u1", "u2", "u3", "u4", "u6"], "u8"),
    "i4": "i8",
    **dict.fromkeys(["bf16", "nf4", "f4e2m1", "f8e4m3", "f8e5m2", "f8e8m0"], "f32"),
}


@cache
def _converter(source: str, target: str) -> Any:
    data = ov.opset13.parameter(ov.PartialShape.dynamic(), getattr(ov.Type, source))
    # OpenVINO evaluates a conversion to nf4 only from f16, which still tells the levels apart.
    levels = ov.opset13.convert(data, ov.Type.f16) if target == "nf4" else data
    return ov.Model(ov.opset13.convert(levels, getattr(ov.Type, target)), [data])


def _repack(source: Any, target: Any) -> None:
    """The layout of such a tensor's bits is the real package's affair."""
    target.set_shape(source.shape)
    if source.size:
        names = source.element_type.get_type_name(), target.element_type.get_type_name()
        _converter(*names).evaluate([target], [source])


def _sharing(array: Array) -> Any:
    return ov.Tensor(array, array.flags.writeable and array.flags.c_contiguous)


class RealTensor(Tensor):
    """Always live. The program may resize `real`, so its memory is looked up at each use."""

    __slots__ = ("real",)

    def __init__(self, real: Any, element_type: Type) -> None:
        self.real, self._type, self._live = real, element_type, True

    @property
    def _array(self) -> Array:  # type: ignore[override]
        return self.real.data  # type: ignore[no-any-return]

    def _store(self, array: Array, is_sole: bool = False) -> None:
        data = self.real.data
        if data.shape != array.shape:
            self.real.set_shape(list(array.shape))
            data = self.real.data
        data[...] = array


class _PackedTensor(RealTensor):
    __slots__ = ()

    @property
    def _array(self) -> Array:  # type: ignore[override]
        wide = ov.Tensor(getattr(ov.Type, self._type.name), self.real.shape)
        _repack(self.real, wide)
        return wide.data  # type: ignore[no-any-return]

    def _store(self, array: Array, is_sole: bool = False) -> None:
        _repack(_sharing(array), self.real)


def from_real(real: Any) -> RealTensor:
    name = real.element_type.get_type_name()
    if name in WIDER:
        return _PackedTensor(real, Type[WIDER[name]])
    return RealTensor(real, Type[name])


def to_real(tensor: Tensor, packed_type: Any = None) -> RealTensor:
    """Shares a live tensor's memory, and copies that of any other."""
    if packed_type is None:
        array = tensor._array
        return RealTensor(_sharing(array) if tensor._live else ov.Tensor(array), tensor._type)
    packed = from_real(ov.Tensor(packed_type, [0]))
    packed._store(tensor._array)
    return packed
