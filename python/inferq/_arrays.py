"""Other libraries' tensors as NumPy's arrays, without a copy. The extension calls this."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import InvalidArgumentError, UnsupportedError


def to_array(value: Any) -> NDArray[Any]:
    torch = sys.modules.get("torch")
    try:
        if torch and isinstance(value, torch.Tensor):
            return _from_torch(value, torch)
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        return np.asarray(value)
    except UnsupportedError:
        raise
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidArgumentError(
            f"this {type(value).__name__} cannot be read as an array: {error}"
        ) from error


def _from_torch(tensor: Any, torch: Any) -> NDArray[Any]:
    if not tensor.is_cpu:
        raise ValueError(f"it is on the device {tensor.device}; move it with .cpu()")
    name = str(tensor.dtype).removeprefix("torch.")
    # `force` detaches it from autograd, and applies a negation that is pending.
    if not name.startswith(("bfloat", "float8")):
        array: NDArray[Any] = tensor.numpy(force=True)
        return array
    try:
        import ml_dtypes
    except ImportError:
        raise UnsupportedError(
            f'NumPy has no {name} type of its own; run "pip install ml_dtypes"'
        ) from None
    integers = torch.int16 if name == "bfloat16" else torch.int8
    bits = tensor.detach().resolve_neg().view(integers).numpy()
    return np.asarray(bits.view(getattr(ml_dtypes, name)))
