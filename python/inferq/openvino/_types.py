"""Element types."""

from __future__ import annotations

import enum
import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._absent import needs_openvino

Array = NDArray[Any]


class Type(enum.Enum):
    """An element type, made from a NumPy type or a name. The values are the engine's numbers.

    Those with negative values are only names here: no port, tensor or constant has them.
    """

    dynamic = 0
    undefined = 0
    f32 = 1
    u8 = 2
    i8 = 3
    u16 = 4
    i16 = 5
    i32 = 6
    i64 = 7
    boolean = 9
    f16 = 10
    f64 = 11
    u32 = 12
    u64 = 13
    bf16 = 16
    u1 = -1
    u2 = -2
    u3 = -3
    u4 = -4
    u6 = -5
    i4 = -6
    nf4 = -7
    f4e2m1 = -8
    f8e4m3 = -9
    f8e5m2 = -10
    f8e8m0 = -11
    string = -12

    @classmethod
    def _missing_(cls, value: Any) -> Type:
        if isinstance(value, str) and value in cls.__members__:
            return cls[value]
        dtype = np.dtype(np.float32 if value is float else value)
        for member, (name, _) in _FACTS.items():
            if dtype.name == name and member.value >= 0:
                return member
        raise TypeError(f"The element type {dtype} is not supported")

    def to_dtype(self) -> np.dtype[Any]:
        if self is Type.bf16:
            importlib.import_module("ml_dtypes")  # teaches NumPy the name
        return np.dtype(_FACTS[self][0])

    @classmethod
    def _of_data(cls, value: Any) -> Type:
        """For a type that elements are to have."""
        found = cls(value)
        if found.value < 0:
            raise needs_openvino(f"Data of the type {found.name}")
        return found

    def get_type_name(self) -> str:
        return self.name

    def get_size(self) -> int:
        return (self.get_bitwidth() + 7) // 8

    def get_bitwidth(self) -> int:
        return _BITS.get(self) or 8 * self.to_dtype().itemsize

    def is_static(self) -> bool:
        return self is not Type.dynamic

    def is_dynamic(self) -> bool:
        return self is Type.dynamic

    def is_real(self) -> bool:
        return self.name.startswith(("f", "bf"))

    def is_integral(self) -> bool:
        return not self.is_real()

    def is_integral_number(self) -> bool:
        return self.is_integral() and self not in (Type.boolean, Type.dynamic)

    def is_signed(self) -> bool:
        return self.is_real() or self.name.startswith("i")

    to_string = get_type_name
    type_name = property(get_type_name)
    real = property(is_real)
    integral = property(is_integral)
    integral_number = property(is_integral_number)
    signed = property(is_signed)
    size = property(get_size)
    bitwidth = property(get_bitwidth)

    def __repr__(self) -> str:
        return f"<Type: '{_FACTS[self][1]}'>"

    __str__ = __repr__


# NumPy's name, and the one that OpenVINO prints.
_FACTS = {
    Type.dynamic: ("V0", "dynamic"),
    Type.f32: ("float32", "float32"),
    Type.u8: ("uint8", "uint8_t"),
    Type.i8: ("int8", "int8_t"),
    Type.u16: ("uint16", "uint16_t"),
    Type.i16: ("int16", "int16_t"),
    Type.i32: ("int32", "int32_t"),
    Type.i64: ("int64", "int64_t"),
    Type.boolean: ("bool", "char"),
    Type.f16: ("float16", "float16"),
    Type.f64: ("float64", "double64"),
    Type.u32: ("uint32", "uint32_t"),
    Type.u64: ("uint64", "uint64_t"),
    Type.bf16: ("bfloat16", "bfloat16"),
    Type.u1: ("uint8", "uint1_t"),
    Type.u2: ("uint8", "uint2_t"),
    Type.u3: ("uint8", "uint3_t"),
    Type.u4: ("uint8", "uint4_t"),
    Type.u6: ("uint8", "uint6_t"),
    Type.i4: ("int8", "int4_t"),
    Type.nf4: ("uint8", "nfloat4"),
    Type.f4e2m1: ("uint8", "f4e2m1"),
    Type.f8e4m3: ("uint8", "f8e4m3"),
    Type.f8e5m2: ("uint8", "f8e5m2"),
    Type.f8e8m0: ("uint8", "f8e8m0"),
    Type.string: ("S", "string"),
}
# Where NumPy's type does not tell.
_BITS = {
    Type.bf16: 16,
    Type.u1: 1,
    Type.u2: 2,
    Type.u3: 3,
    Type.u6: 6,
    Type.string: 256,
    **dict.fromkeys([Type.u4, Type.i4, Type.nf4, Type.f4e2m1], 4),
}
