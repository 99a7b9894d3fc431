"""The real package, and how inferq's objects pass for its own."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any, TypeVar

ov: Any = importlib.import_module("openvino")

_Class = TypeVar("_Class", bound=type)


def passes_for(real: type) -> Callable[[_Class], _Class]:
    """Makes isinstance accept the class's objects as `real`'s, as it does a mock with a spec.

    Deriving from `real` is impossible: only OpenVINO's engine can make one of those.
    """

    def decorate(own: _Class) -> _Class:
        members = {"__slots__": (), "__module__": own.__module__, "__doc__": own.__doc__}
        return type(own)(own.__name__, (own,), {**members, "__class__": property(lambda _: real)})

    return decorate
