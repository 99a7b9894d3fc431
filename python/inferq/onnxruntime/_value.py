"""OrtValue: here always a tensor in main memory, held as a NumPy array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._types import UnsupportedValue, dtype_of, onnx_type_of, tensor_type_name


def require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise UnsupportedValue(
            f"Can't allocate memory on the device '{device_type}': inferq's tensors are in main "
            "memory; use 'cpu'"
        )


class OrtValue:
    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, array: NDArray[Any], /, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """Shares the array's memory if it is row-major and in native byte order."""
        require_cpu(device_type)
        return cls(np.require(array, dtype_of(array.dtype), ["C", "A"]))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, array: NDArray[Any], /, onnx_element_type: int
    ) -> "OrtValue":
        """Takes the array's bits as elements of another type of the same size."""
        return cls(cls.ortvalue_from_numpy(array).numpy().view(dtype_of(onnx_element_type)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> "OrtValue":
        require_cpu(device_type)
        return cls(np.zeros(shape, dtype_of(element_type)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> NDArray[Any]:
        return self._array.view()

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        array = np.asarray(data)
        if onnx_type_of(array.dtype) != self.element_type() or array.size != self._array.size:
            raise RuntimeError(
                f"cannot update an OrtValue of {self._array.dtype} {self.shape()} from an array "
                f"of {array.dtype} {list(array.shape)}; their types and sizes must be equal"
            )
        self._array[...] = array.reshape(self._array.shape)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return tensor_type_name(self.element_type())

    def element_type(self) -> int:
        return onnx_type_of(self._array.dtype)

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array, dtype) if copy else np.asarray(self._array, dtype)

    def __dlpack__(self, **options: Any) -> object:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()
