"""InferenceSession. Its base class runs the common cases of `run` and `run_async` in C."""

import copy
import os
import time
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

from numpy.typing import NDArray

from .. import _core
from ..errors import Error, UnsupportedError
from ._binding import IOBinding
from ._errors import FAIL, INVALID_ARGUMENT, bare_message, load_error, run_error, run_message
from ._metadata import ModelMetadata, NodeArg, describe_model, describe_ports
from ._options import RunOptions, SessionOptions
from ._profile import Profile
from ._providers import CPU, Provider, choose
from ._value import OrtValue

Callback = Callable[[list[NDArray[Any]], Any, str], object]

# Past this many outstanding runs, run_async waits for one. ONNX Runtime blocks from here on too.
_ASYNC_DEPTH = 1024

_PRECISION_ENTRY = "inferq.precision"
_DEVICE_ENTRY = "inferq.device"
_NO_CPU_ENTRY = "session.disable_cpu_ep_fallback"
_EXTERNAL_DATA_ENTRY = "session.model_external_initializers_file_folder_path"

# ONNX Runtime's private attributes that libraries read.
PEER_ATTRIBUTES = (
    "_inputs_meta",
    "_model_bytes",
    "_model_meta",
    "_model_path",
    "_outputs_meta",
    "_overridable_initializers",
    "_provider_options",
    "_providers",
)


class InferenceSession(_core.Session):
    # Under the redirect, this lists the real package's providers.
    _peers_providers: Callable[[], list[str]] = list

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, object]] | None = None,
        **_tuning: object,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"Unable to load from type '{type(path_or_bytes)}'")
        options = self._options = copy.deepcopy(sess_options) or SessionOptions()
        self._choice = choose(providers, provider_options, self._peers_providers)
        options._check_results(is_on_cpu=self._choice.name == CPU)
        self._profile = Profile(options.profile_file_prefix) if options.enable_profiling else None
        self._profile_start = self._profile.start_time_ns if self._profile else 0
        start = time.perf_counter()
        source = os.fspath(path_or_bytes)
        self._model_path = source if isinstance(source, str) else None
        self._model_bytes = source if isinstance(source, bytes) else None
        self._model = self._load(source)
        self._input_names = {port.name for port in self._model.inputs + self._model.default_inputs}
        self._output_names = {name for port in self._model.outputs for name in port.names}
        self._queue = _core.Queue(self._model, _ASYNC_DEPTH)
        if self._profile:
            self._profile.record_since(start, "session_initialization")
            self._write_profile = weakref.finalize(self, self._profile.write)
        else:
            self._attach(self._queue)

    def get_inputs(self) -> list[NodeArg]:
        return describe_ports(self._model, self._model.inputs, self._options)

    def get_outputs(self) -> list[NodeArg]:
        return describe_ports(self._model, self._model.outputs, self._options)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return describe_ports(self._model, self._model.default_inputs, self._options)

    def get_modelmeta(self) -> ModelMetadata:
        return describe_model(self._model)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [*self._choice.in_use, CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        precision = self._choice.cpu_options.get("precision")
        chosen = {name: dict(options) for name, options in self._choice.in_use.items()}
        return {**chosen, CPU: {"precision": precision} if precision else {}}

    _inputs_meta = property(get_inputs)
    _outputs_meta = property(get_outputs)
    _overridable_initializers = property(get_overridable_initializers)
    _model_meta = property(get_modelmeta)
    _sess_options = property(get_session_options)
    _providers = property(get_providers)
    _provider_options = property(get_provider_options)

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, object]] | None = None,
    ) -> None:
        choice = choose(providers, provider_options, self._peers_providers)
        if choice.device() != self._choice.device():
            raise INVALID_ARGUMENT.error("a session's provider is fixed; create another session")
        if choice.precision not in (None, self._precision() or self._model.precision):
            raise INVALID_ARGUMENT.error("a session's precision is fixed; create another session")

    def disable_fallback(self) -> None:
        """Has no effect, since a session never changes its provider."""

    enable_fallback = disable_fallback

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(a) for a in self.run(output_names, input_dict_ort_values, run_options)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        iobinding._execute(self, run_options)

    def end_profiling(self) -> str:
        """Writes the profile and gives its path, which is empty if there is none."""
        if not self._profile:
            return ""
        self._profile = None
        self._attach(self._queue)
        return str(self._write_profile())

    def get_profiling_start_time_ns(self) -> int:
        return self._profile_start

    def _precision(self) -> str | None:
        return self._choice.precision or self._options.entries.get(_PRECISION_ENTRY)

    def _load(self, source: str | bytes) -> _core.Model:
        threads = max(self._options.intra_op_num_threads, 0)
        named = self._options.entries.get(_DEVICE_ENTRY)
        folder = self._options.entries.get(_EXTERNAL_DATA_ENTRY) or None
        try:
            if not named and self._choice.has_own_gpu:
                gpu = self._choice.own_gpu(self._options.entries.get(_NO_CPU_ENTRY) != "1")
                try:
                    return _core.Model(source, gpu, self._precision(), threads, folder)
                except UnsupportedError as refusal:
                    self._choice = self._choice.without_own_gpu(refusal)
            device = named or self._provider_device()
            return _core.Model(source, device, self._precision(), threads, folder)
        except Error as error:
            raise load_error(error, source) from None

    def _provider_device(self) -> str:
        choice = self._choice
        if self._options.entries.get(_NO_CPU_ENTRY) != "1":
            return choice.device()
        if choice.name == CPU:
            raise FAIL.error(
                f"This session would run on the CPU, but {_NO_CPU_ENTRY} has explicitly disabled "
                "the fallback to it."
            )
        return choice.device({_NO_CPU_ENTRY: "1"})

    def _check_call(self, names: Collection[str] | None, feed: Mapping[str, object]) -> list[str]:
        """Raises what both kinds of run raise at once. Gives the output names that are unknown."""
        if isinstance(names, str) or not isinstance(feed, Mapping):
            raise TypeError("give a list of output names or None, and a dict of inputs by name")
        inputs = [port for port in self._model.inputs if not port.type.startswith("optional")]
        if missing := [port.name for port in inputs if not any(n in feed for n in port.names)]:
            raise ValueError(
                f"Required inputs ({missing}) are missing from input feed ({list(feed)})."
            )
        return [name for name in names or () if name not in self._output_names]

    def _run(
        self, names: Sequence[str] | None, feed: Mapping[str, object], options: RunOptions | None
    ) -> list[NDArray[Any]]:
        return _select(self._run_into(names, feed, options, None), names)

    def _run_into(
        self,
        names: Collection[str] | None,
        feed: Mapping[str, object],
        options: RunOptions | None,
        out: object,
    ) -> _core.Outputs:
        """A decoder has many ports, so the usual call is looked into only if it fails."""
        is_usual = type(feed) is dict and not isinstance(names, str)
        is_usual = is_usual and self._output_names.issuperset(names or ())
        if not is_usual and (unknown := self._check_call(names, feed)):
            raise INVALID_ARGUMENT.error(f"Invalid output name:{unknown[0]}")
        try:
            outputs = self._model.run(feed, None, options.token if options else None, None, out)
            if profile := self._profile:
                profile.record_run(self._model, feed)
        except Error as error:
            self._check_call(None, feed)
            raise run_error(error, self._model, feed) from None
        return outputs

    def _fail(self, feed: Mapping[str, object], error: Error) -> NoReturn:
        self._check_call(None, feed)
        raise run_error(error, self._model, feed)

    def _run_async(
        self,
        names: Sequence[str] | None,
        feed: Mapping[str, object],
        callback: Callback,
        user_data: object,
        options: RunOptions | None,
    ) -> None:
        if not callable(callback):
            raise TypeError(f"the callback must be callable, not {callback!r}")
        if unknown := self._check_call(names, feed):
            _core.defer(partial(callback, [], user_data, f"Invalid output name: {unknown[0]}"))
            return
        complete = partial(_complete, callback, list(names or ()))
        try:
            self._queue.submit(feed, complete, user_data, token=options.token if options else None)
        except Error as error:
            message = bare_message(run_error(error, self._model, feed))
            _core.defer(partial(callback, [], user_data, message))


def _select(outputs: _core.Outputs, names: Sequence[str] | None) -> list[NDArray[Any]]:
    return [outputs[name] for name in names] if names else list(outputs)


def _complete(
    callback: Callback,
    names: Sequence[str],
    outputs: _core.Outputs,
    user_data: object,
    error: Error | None,
) -> None:
    if error:
        callback([], user_data, run_message(error))
    else:
        callback(_select(outputs, names), user_data, "")
