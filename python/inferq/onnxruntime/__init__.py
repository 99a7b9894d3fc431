"""ONNX Runtime's Python interface on inferq's engine. docs/onnxruntime.md lists what differs."""

from .. import _core
from . import capi
from ._binding import IOBinding
from ._errors import GET_THE_PEER
from ._metadata import ModelMetadata, NodeArg
from ._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    unsupported,
)
from ._providers import get_all_providers, get_available_providers, get_device
from ._session import InferenceSession
from ._value import OrtValue

# Libraries compare this with the releases they need, so it is the one whose interface is followed.
__version__ = "1.32.0"

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionIOBinding",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]

SessionIOBinding = IOBinding


def __getattr__(name: str) -> object:
    raise AttributeError(f"inferq.onnxruntime has no {name!r}; for ONNX Runtime's, {GET_THE_PEER}")


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"inferq {_core.version}"


def _no_effect(*_arguments: object, **_keywords: object) -> None:
    """Has no effect: inferq uses `logging`, and has no telemetry or libraries to preload."""


disable_telemetry_events = _no_effect
enable_telemetry_events = _no_effect
preload_dlls = _no_effect
set_default_logger_severity = _no_effect
set_default_logger_verbosity = _no_effect
set_global_thread_pool_sizes = _no_effect
set_seed = unsupported("a global seed", "give the model's random operators a seed attribute")
