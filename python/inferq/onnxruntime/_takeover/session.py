"""The peer's InferenceSession, which runs on inferq's engine until that refuses something."""

import functools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnxruntime

from ..._fallback import falling_back
from .. import _options, _session
from .._errors import NOT_IMPLEMENTED
from .._providers import CPU, Provider
from .._types import UnsupportedValue
from ..capi import onnxruntime_pybind11_state as state
from . import peer
from .options import SessionOptions, copy_options

Providers = Sequence[Provider] | None
ProviderOptions = Sequence[Mapping[str, object]] | None

_FAILURES: tuple[type[Exception], ...] = (*peer.ENGINE_ERRORS, UnsupportedValue)


class _Engine(_session.InferenceSession):
    _peers_providers = staticmethod(onnxruntime.get_available_providers)


class InferenceSession(peer.InferenceSession):  # type: ignore[misc]
    _engine: _Engine | None = None

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        **keywords: object,
    ) -> None:
        self._arguments = (path_or_bytes, sess_options, providers, provider_options)
        self._keywords = keywords
        self._switching = threading.Lock()
        self._open()

    def __getattr__(self, name: str) -> object:
        if name in _session.PEER_ATTRIBUTES and self._engine:
            return getattr(self._engine, name)
        if name == "_sess" and self._engine:
            self._fall_back(_lacks(name))
        return object.__getattribute__(self, name)

    def run(self, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
        if engine := self._engine:
            try:
                return engine.run(output_names, input_feed, run_options)
            except _FAILURES as error:
                self._recover(error)
        return super().run(output_names, input_feed, run_options)

    def run_with_ort_values(
        self, output_names: Any, input_dict_ort_values: Any, run_options: Any = None
    ) -> Any:
        if engine := self._engine:
            try:
                peer.require_numbers(engine, output_names)
                feed = {name: peer.Borrowed(value) for name, value in input_dict_ort_values.items()}
                return [
                    peer.value_of(array) for array in engine.run(output_names, feed, run_options)
                ]
            except _FAILURES as error:
                self._recover(error)
        return super().run_with_ort_values(output_names, input_dict_ort_values, run_options)

    def run_with_iobinding(self, iobinding: Any, run_options: Any = None) -> None:
        if (binding := iobinding._on_engine()) and (engine := self._engine):
            try:
                return engine.run_with_iobinding(binding, run_options)
            except RuntimeError as error:
                if not isinstance(error.__context__, state.NotImplemented):
                    raise
                self._fall_back(error)
            iobinding._on_engine()
        super().run_with_iobinding(iobinding, run_options)

    def get_session_options(self) -> Any:
        return self._sess_options

    def set_providers(
        self, providers: Providers = None, provider_options: ProviderOptions = None
    ) -> None:
        if not self._engine:
            super().set_providers(providers, provider_options)
            return
        self._arguments = (*self._arguments[:2], providers, provider_options)
        try:
            self._engine.set_providers(providers, provider_options)
        except peer.ENGINE_ERRORS:
            self._open()

    def _open(self) -> None:
        source, options, *providers = self._arguments
        try:
            own_options = copy_options(options, _options.SessionOptions())
            own_options.optimized_model_filepath = ""
            engine = _Engine(source, own_options, *providers)  # type: ignore[arg-type]
        except peer.ENGINE_ERRORS as refusal:
            self._load_on_peer(refusal)
            return
        if options and options.optimized_model_filepath:
            peer.InferenceSession(*self._arguments, **self._keywords)  # writes the file
        # The program may change its options before the peer is needed.
        self._arguments = (source, copy_options(options, SessionOptions()), *self._arguments[2:])
        self._sess_options = copy_options(options, SessionOptions())
        self._engine = engine

    def _recover(self, error: Exception) -> None:
        """Moves to the peer after a refusal. Any other error is the program's."""
        if not isinstance(error, state.NotImplemented | UnsupportedValue):
            raise peer.translate(error) from None
        self._fall_back(error)

    def _fall_back(self, refusal: Exception) -> None:
        with self._switching:
            if self._engine:
                self._load_on_peer(refusal)

    def _load_on_peer(self, refusal: Exception) -> None:
        source, options, providers, _ = self._arguments
        name = "a model in memory" if isinstance(source, bytes) else os.fspath(source)
        with falling_back("onnxruntime", name, peer.translate(refusal), _device(providers)):
            super().__init__(*self._arguments, **self._keywords)
            # The peer's own copy would hide its custom operators and weights from the next session.
            self._sess_options = options or self._sess_options
            self._engine = None


def _device(providers: Providers) -> str:
    names = (provider if isinstance(provider, str) else provider[0] for provider in providers or ())
    first = next((name for name in names if name in onnxruntime.get_available_providers()), CPU)
    return first.removesuffix("ExecutionProvider").lower()


def _lacks(name: str) -> Exception:
    return NOT_IMPLEMENTED.error(f"inferq does not support InferenceSession.{name}")


def _forwarded(name: str) -> Callable[..., object]:
    peers_method = getattr(peer.InferenceSession, name)
    own_method = getattr(_Engine, name, None)

    @functools.wraps(peers_method)
    def call(self: InferenceSession, *arguments: object, **keywords: object) -> object:
        if engine := self._engine:
            try:
                if not own_method:
                    raise _lacks(name)
                return own_method(engine, *arguments, **keywords)
            except _FAILURES as error:
                self._recover(error)
        return peers_method(self, *arguments, **keywords)

    return call


# The peer's io_binding makes the class that binding.py puts in its module.
for _name in peer.public_methods(peer.InferenceSession):
    if _name not in vars(InferenceSession) and _name != "io_binding":
        setattr(InferenceSession, _name, _forwarded(_name))
