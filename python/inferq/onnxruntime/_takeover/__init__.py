"""Puts inferq's engine into the real onnxruntime package, which the redirect has just imported.

Each class here derives from the peer's, so that a model which inferq refuses can go to the peer
with the program's own options and values.
"""

from types import ModuleType

from .binding import IOBinding
from .options import RunOptions, SessionOptions
from .session import InferenceSession


def take_over(peer: ModuleType) -> None:
    capi = peer.capi
    for module in (peer, capi.onnxruntime_inference_collection):
        vars(module).update(InferenceSession=InferenceSession, IOBinding=IOBinding)
    for module in (peer, capi._pybind_state, capi.onnxruntime_pybind11_state):
        vars(module).update(RunOptions=RunOptions, SessionOptions=SessionOptions)
    # Older releases lack what lets the engine read a value as an array.
    if not hasattr(peer.OrtValue, "__array__"):
        peer.OrtValue.__array__ = lambda value, dtype=None, copy=None: value.numpy()
