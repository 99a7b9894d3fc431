"""Providers. The CPU and CUDA are inferq's own; the rest are the installed ONNX Runtime's."""

import sys
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from .._devices import device, why_unusable
from .._warnings import warn
from ._errors import NOT_IMPLEMENTED

CPU = "CPUExecutionProvider"

Provider = str | tuple[str, Mapping[str, object]]

_SUFFIX = "ExecutionProvider"
_OPENVINO = "OpenVINOExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_GPUS = ["TensorrtExecutionProvider", _CUDA, "MIGraphXExecutionProvider"]
if sys.platform == "win32":
    _GPUS.append("DmlExecutionProvider")
_ON_THE_CPU = ("AzureExecutionProvider", "DnnlExecutionProvider", "XnnpackExecutionProvider")

# The options that say which hardware is meant. The others may suit only the program's own model.
_WHEREABOUTS = ("backend_path", "backend_type", "device_id", "device_type", "library")


class Choice(NamedTuple):
    """The providers of a list that can be used, up to the CPU's, with their options."""

    accelerators: dict[str, dict[str, str]]
    cpu_options: dict[str, str]
    has_own_gpu: bool = False  # inferq's CUDA device can stand in for the first

    @property
    def name(self) -> str:
        return next(iter(self.accelerators), CPU)

    @property
    def in_use(self) -> dict[str, dict[str, str]]:
        """The CUDA device takes a whole model, and leaves nothing to later accelerators."""
        return {_CUDA: self.accelerators[_CUDA]} if self.has_own_gpu else self.accelerators

    @property
    def precision(self) -> str | None:
        first = self.accelerators.get(self.name, {})
        rounds = self.name == _CUDA and first.get("use_tf32") in ("1", "True", "true")
        return "tf32" if rounds else self.cpu_options.get("precision")

    def device(self, entries: Mapping[str, str] | None = None) -> str:
        """One ONNX Runtime session with all the accelerators, and these configuration entries."""
        texts = [
            _device_of(name, {**options, **(entries or {})} if name == self.name else options)
            for name, options in self.accelerators.items()
        ]
        return "+".join(texts) or "cpu"

    def own_gpu(self, may_use_cpu: bool) -> str:
        return _own_gpu(self.accelerators[_CUDA], fallback="auto" if may_use_cpu else "never")

    def without_own_gpu(self, refusal: Exception) -> "Choice":
        """What takes a model that the CUDA device has refused."""
        accelerators = dict(self.accelerators)
        if _why_no_provider(_CUDA, accelerators[_CUDA]):
            warn(f"{_CUDA} is not used: {refusal}")
            del accelerators[_CUDA]
        return Choice(accelerators, self.cpu_options)


def get_available_providers() -> list[str]:
    names = [name for name in _GPUS if not _why_not(name, {})]
    if any(not _why_not(_OPENVINO, {"device_type": kind}) for kind in ("GPU", "NPU")):
        names.append(_OPENVINO)
    return [*names, CPU]


def get_all_providers() -> list[str]:
    return [*_GPUS, _OPENVINO, CPU]


def get_device() -> str:
    return "GPU" if any(not _why_not(name, {}) for name in _GPUS) else "CPU"


def choose(
    providers: Sequence[Provider] | None,
    options: Sequence[Mapping[str, object]] | None,
    peers_providers: Callable[[], list[str]],
) -> Choice:
    """Warns of each provider that cannot be used, unless the redirected peer would accept it."""
    providers = [providers] if isinstance(providers, str) else providers or []
    if providers and options and len(providers) != len(options):
        raise ValueError(
            "'providers' and 'provider_options' should be the same length if both are given."
        )
    usable: dict[str, dict[str, str]] = {}
    has_own_gpu = False
    for position, provider in enumerate(providers):
        name, own = (provider, {}) if isinstance(provider, str) else provider
        given = {**own, **(options[position] if options else {})}
        settings = {str(key): str(value) for key, value in given.items()}
        if name == CPU or name in usable:
            reason = None
        elif CPU in usable:
            reason = _why_not(name, settings)
        elif usable or name != _CUDA:
            reason = _why_no_provider(name, settings)
        else:
            why_no_gpu = _why_no_own_gpu(settings)
            has_own_gpu = not why_no_gpu
            reason = why_no_gpu and _why_neither(why_no_gpu, settings)
        if not reason:
            usable.setdefault(name, settings)
        elif name not in peers_providers():
            warn(f"Specified provider '{name}' is not in available provider names: {reason}")
        elif not usable and not _is_on_cpu(name, settings):
            raise NOT_IMPLEMENTED.error(f"inferq cannot use {name}: {reason}")
    accelerators = dict(takewhile(lambda provider: provider[0] != CPU, usable.items()))
    return Choice(accelerators, usable.get(CPU, {}), has_own_gpu)


def _device_of(name: str, settings: Mapping[str, str]) -> str:
    return device(f"ort:{name.removesuffix(_SUFFIX).lower()}", **settings)


def _own_gpu(settings: Mapping[str, str], **more: object) -> str:
    return device("cuda", device_id=settings.get("device_id", 0), **more)


def _why_no_own_gpu(settings: Mapping[str, str], **more: object) -> str | None:
    return why_unusable(_own_gpu(settings, fallback="never", **more))


def _why_neither(why_no_gpu: str, settings: Mapping[str, str]) -> str | None:
    why_no_provider = _why_no_provider(_CUDA, settings)
    return why_no_provider and f"{why_no_gpu}. Also, {why_no_provider}"


def _why_not(name: str, settings: Mapping[str, str]) -> str | None:
    """Asks in a helper, so that this process takes no GPU memory, and may still fork."""
    if name != _CUDA:
        return _why_no_provider(name, settings)
    why_no_gpu = _why_no_own_gpu(settings, isolate=True)
    return why_no_gpu and _why_neither(why_no_gpu, settings)


def _is_on_cpu(name: str, settings: Mapping[str, str]) -> bool:
    return name in _ON_THE_CPU or (
        name == _OPENVINO and settings.get("device_type", "CPU") == "CPU"
    )


def _why_no_provider(name: str, settings: Mapping[str, str]) -> str | None:
    if not (name.endswith(_SUFFIX) and name.isalnum()):
        return "it is not the name of a provider"
    if _is_on_cpu(name, settings):
        return "it would run on the CPU, where inferq uses its own engine"
    whereabouts = {key: settings[key] for key in _WHEREABOUTS if key in settings}
    return why_unusable(_device_of(name, whereabouts))
