"""Puts inferq's engine into the real onnxruntime package."""

from types import ModuleType

from .. import onnxruntime as own


def take_over(peer: ModuleType) -> None:
    vars(peer).update({name: getattr(own, name) for name in own.__all__ if name != "capi"})
