"""Providers. The CPU and CUDA are inferq's own; the rest are the installed ONNX Runtime's."""

from collections.abc import Callable, Mapping, Sequence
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
_ON_THE_CPU = ("AzureExecutionProvider", "DnnlExecutionProvider", "XnnpackExecutionProvider")

# The options that say which hardware is meant. The others may suit only the program's own model.
_WHEREABOUTS = ("backend_path", "backend_type", "device_id", "device_type", "library")


class Choice(NamedTuple):
    """The first provider of a list that can be used."""

    name: str
    options: dict[str, str]
    cpu_options: dict[str, str]

    @property
    def device(self) -> str:
        return "cpu" if self.name == CPU else _device_of(self.name, self.options)

    @property
    def own_gpu(self) -> str | None:
        """inferq's CUDA device, if it can stand in for the provider."""
        return _own_gpu(self.name, self.options)

    @property
    def precision(self) -> str | None:
        rounds = self.name == _CUDA and self.options.get("use_tf32") in ("1", "True", "true")
        return "tf32" if rounds else self.cpu_options.get("precision")

    def without_own_gpu(self, refusal: Exception) -> "Choice":
        """What takes a model that the CUDA device has refused."""
        if not _why_no_provider(self.name, self.options):
            return self
        warn(f"{self.name} is not used: {refusal}")
        return Choice(CPU, self.cpu_options, self.cpu_options)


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
    for position, provider in enumerate(providers):
        name, own = (provider, {}) if isinstance(provider, str) else provider
        given = {**own, **(options[position] if options else {})}
        settings = {str(key): str(value) for key, value in given.items()}
        if name == CPU or not (reason := _why_not(name, settings)):
            usable.setdefault(name, settings)
        elif name not in peers_providers():
            warn(f"Specified provider '{name}' is not in available provider names: {reason}")
        elif not usable and not _is_on_cpu(name, settings):
            raise NOT_IMPLEMENTED.error(f"inferq cannot use {name}: {reason}")
    first = next(iter(usable), CPU)
    return Choice(first, usable.get(first, {}), usable.get(CPU, {}))


def _device_of(name: str, settings: Mapping[str, str]) -> str:
    return device(f"ort:{name.removesuffix(_SUFFIX).lower()}", **settings)


def _own_gpu(name: str, settings: Mapping[str, str]) -> str | None:
    text = device("cuda", device_id=settings.get("device_id", 0))
    return text if name == _CUDA and not why_unusable(text) else None


def _why_not(name: str, settings: Mapping[str, str]) -> str | None:
    return None if _own_gpu(name, settings) else _why_no_provider(name, settings)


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
