"""An inference engine for ONNX and OpenVINO IR models, built for many requests in flight."""

from . import _core
from ._core import (
    Outputs,
    Port,
    Queue,
    Request,
    State,
    Token,
    instruction_set,
    memory_held,
    memory_limit,
    metrics,
    set_memory_limit,
    set_watchdog,
    thread_count,
)
from ._devices import DeviceReport, device, devices
from ._future import Future
from ._model import Model, Priority, Step, load
from ._redirect import install
from ._trace import trace
from .errors import (
    CancelledError,
    Error,
    FallbackWarning,
    InvalidArgumentError,
    InvalidModelError,
    NotFoundError,
    OperatingSystemError,
    OutOfMemoryError,
    QueueFullError,
    TimedOutError,
    UnsupportedError,
    WouldDeadlockError,
)

__version__ = _core.version

__all__ = [
    "CancelledError",
    "DeviceReport",
    "Error",
    "FallbackWarning",
    "Future",
    "InvalidArgumentError",
    "InvalidModelError",
    "Model",
    "NotFoundError",
    "OperatingSystemError",
    "OutOfMemoryError",
    "Outputs",
    "Port",
    "Priority",
    "Queue",
    "QueueFullError",
    "Request",
    "State",
    "Step",
    "TimedOutError",
    "Token",
    "UnsupportedError",
    "WouldDeadlockError",
    "device",
    "devices",
    "install",
    "instruction_set",
    "load",
    "memory_held",
    "memory_limit",
    "metrics",
    "set_memory_limit",
    "set_watchdog",
    "thread_count",
    "trace",
]
