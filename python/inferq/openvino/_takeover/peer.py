"""The real package, and how inferq's objects pass for its own."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeVar

_top_level = importlib.import_module("openvino")
# Before 2025, many of the names were only in openvino.runtime.
ov: Any = SimpleNamespace(
    **vars(sys.modules.get("openvino.runtime", _top_level)) | vars(_top_level)
)
# The module that defines Core and the queue in Python.
wrappers: Any = sys.modules[ov.Core.__module__]

_Class = TypeVar("_Class", bound=type)


def passes_for(real: type) -> Callable[[_Class], _Class]:
    """Makes isinstance accept the class's objects as `real`'s, as it does a mock with a spec.

    Deriving from `real` is impossible: only OpenVINO's engine can make one of those.
    """

    def decorate(own: _Class) -> _Class:
        members = {"__slots__": (), "__module__": own.__module__, "__doc__": own.__doc__}
        return type(own)(own.__name__, (own,), {**members, "__class__": property(lambda _: real)})

    return decorate
