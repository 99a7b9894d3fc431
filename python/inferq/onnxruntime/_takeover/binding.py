"""The peer's IOBinding, which follows its session from inferq's engine to the peer's."""

import functools
from collections.abc import Callable
from typing import Any

from .. import _binding
from .._types import UnsupportedValue
from . import peer

_Call = tuple[Callable[..., object], tuple[object, ...], dict[str, object]]


class _EngineBinding(_binding.IOBinding):
    """inferq's binding with the peer's values."""

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        super().bind_ortvalue_input(name, peer.Borrowed(ortvalue))

    def bind_output(self, name: str, *arguments: Any, **keywords: Any) -> None:
        peer.require_numbers(self._session, [name])
        super().bind_output(name, *arguments, **keywords)

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        super().bind_ortvalue_output(name, peer.Borrowed(ortvalue))

    def get_outputs(self) -> list[Any]:
        return [
            value.owner if isinstance(value, peer.Borrowed) else peer.value_of(value.numpy())
            for value in self._results
        ]

    def get_outputs_as_ortvaluevector(self) -> list[Any]:
        return [value._get_c_value() for value in self.get_outputs()]


class IOBinding(peer.IOBinding):  # type: ignore[misc]
    def __init__(self, session: Any) -> None:
        self._owner = session
        engine = getattr(session, "_engine", None)
        self._binding = _EngineBinding(engine) if engine else None
        # The latest call for each name, to repeat on the peer. It also keeps the values alive.
        self._calls: dict[str, dict[object, _Call]] = {"input": {}, "output": {}}
        if not engine:
            super().__init__(session)

    def _on_engine(self) -> _EngineBinding | None:
        """None once the session has moved to the peer, which then has everything that was bound."""
        if self._binding and not self._owner._engine:
            self._binding = None
            super().__init__(self._owner)
            for calls in self._calls.values():
                for method, arguments, keywords in calls.values():
                    method(self, *arguments, **keywords)
        return self._binding


def _forwarded(name: str) -> Callable[..., object]:
    peers_method = getattr(peer.IOBinding, name)
    role = "input" if "input" in name else "output"

    @functools.wraps(peers_method)
    def call(self: IOBinding, *arguments: object, **keywords: object) -> object:
        if binding := self._on_engine():
            try:
                result = getattr(binding, name)(*arguments, **keywords)
            except UnsupportedValue as refusal:
                self._owner._fall_back(refusal)
                self._on_engine()
            else:
                if name.startswith("bind_"):
                    port = arguments[0] if arguments else keywords["name"]
                    self._calls[role][port] = (peers_method, arguments, keywords)
                elif name.startswith("clear_"):
                    self._calls[role].clear()
                return result
        return peers_method(self, *arguments, **keywords)

    return call


for _name in peer.public_methods(peer.IOBinding):
    setattr(IOBinding, _name, _forwarded(_name))
