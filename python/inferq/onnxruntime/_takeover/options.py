"""The peer's options, which also remember what the peer offers no way to read back."""

import functools
from collections.abc import Callable
from typing import Any

from ... import _core
from .. import _options as own
from . import peer

_FIELDS = [name for name, field in vars(peer.SessionOptions).items() if isinstance(field, property)]
_REFUSE = own.unsupported("this way to configure a session", "give the session a list of providers")


class SessionOptions(peer.SessionOptions):  # type: ignore[misc]
    __slots__ = ("_calls",)

    def __init__(self) -> None:
        super().__init__()
        self._calls: list[Callable[[Any], object]] = []


def _remembered(name: str) -> Callable[..., object]:
    method = getattr(peer.SessionOptions, name)

    @functools.wraps(method)
    def call(self: SessionOptions, *arguments: object, **keywords: object) -> object:
        result = method(self, *arguments, **keywords)
        self._calls.append(lambda target: getattr(target, name, _REFUSE)(*arguments, **keywords))
        return result

    return call


for _name in peer.public_methods(peer.SessionOptions):
    if not _name.startswith(("get_", "has_")):
        setattr(SessionOptions, _name, _remembered(_name))


def copy_options(source: Any, target: Any) -> Any:
    """Fills inferq's options or the peer's. inferq's raise what they do not support."""
    if source is not None:
        for name in _FIELDS:
            if hasattr(target, name):
                setattr(target, name, getattr(source, name))
        for call in getattr(source, "_calls", ()):
            call(target)
    return target


class RunOptions(peer.RunOptions):  # type: ignore[misc]
    __slots__ = ("_has_adapter", "_token")

    def __init__(self) -> None:
        super().__init__()
        self._token = _core.Token()
        self._has_adapter = False

    @property
    def token(self) -> _core.Token:
        """All that the engine reads of these options."""
        if self._has_adapter:
            own.RunOptions().add_active_adapter()
        return self._token

    @property
    def terminate(self) -> bool:
        return self._token.cancelled

    @terminate.setter
    def terminate(self, value: bool) -> None:
        peer.RunOptions.terminate.fset(self, value)
        self._token.cancelled = value

    def add_active_adapter(self, adapter: object) -> None:
        super().add_active_adapter(adapter)
        self._has_adapter = True
