"""The converter's own home."""

from .. import convert_model

__all__ = ["convert_model"]
