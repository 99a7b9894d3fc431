"""Gives inferq the running of the real openvino's models. See docs/openvino.md.

The methods of Core are replaced in the class itself, which parts of the package already hold.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from ..._fallback import falling_back
from .. import _devices
from .._entry import Core
from .._settings import DEFAULTS, Config, Settings
from .peer import ov, wrappers
from .properties import own_config, real_value
from .reading import read_file, read_real_model
from .running import AsyncInferQueue, CompiledModel

_PRECISION = "INFERENCE_PRECISION_HINT"

_real_compile_model = ov.Core.compile_model
_real_import_model = ov.Core.import_model
_real_add_extension = ov.Core.add_extension
_real_get_property = ov.Core.get_property
_real_set_property = ov.Core.set_property


@dataclass
class _Notes:
    """What a program has told one Core."""

    properties: dict[str, Settings] = field(default_factory=dict)  # by device
    has_extensions: bool = False


def _notes(core: Any) -> _Notes:
    return vars(core).setdefault("_inferq_notes", _Notes())  # type: ignore[no-any-return]


def _cpu_settings(core: Any, config: Config = None) -> Settings:
    own = Core()
    for device_name, properties in _notes(core).properties.items():
        own.set_property(device_name, properties)
    return own._settings_for("CPU", own_config(config))


def _check_device(core: Any, device_name: Any, config: Config) -> None:
    """Passes if the CPU is the first of the named devices that this machine has."""
    if not isinstance(device_name, str):
        raise RuntimeError("inferq has no remote contexts")
    settings = _notes(core).properties.get(device_name, {}) | own_config(config)
    for name in _devices.candidates(_devices.complete_name(device_name, settings)):
        if name == "CPU":
            return
        if any(each.startswith(name.partition(".")[0]) for each in core.available_devices):
            raise RuntimeError(f'inferq takes over only the CPU, and the device is "{name}"')
    raise RuntimeError(
        f'Device with "{device_name}" name is not registered in the OpenVINO Runtime'
    )


def _fall_back(
    core: Any,
    name: str,
    device_name: Any,
    config: Config,
    refusal: Exception,
    load: Callable[[], Any],
) -> Any:
    device, precision = device_name if isinstance(device_name, str) else "remote", "default"
    with contextlib.suppress(RuntimeError):
        precision = (
            own_config(config).get(_PRECISION)
            or own_config({_PRECISION: _real_get_property(core, device, _PRECISION)})[_PRECISION]
        )
    with falling_back("openvino", name, refusal, device.lower(), precision):
        return load()


def _compile(
    core: Any, model: Any, weights: Any, settings: Settings, on_peer: Callable[[str], Any]
) -> CompiledModel:
    if isinstance(model, ov.Model):
        return CompiledModel(read_real_model(model), settings, on_peer)
    refusal = None
    # An extension may change how a file is read.
    if isinstance(model, (str, os.PathLike)) and not (weights or _notes(core).has_extensions):
        try:
            return CompiledModel(read_file(model), settings, on_peer)
        except RuntimeError as error:
            refusal = error
    # OpenVINO reads more formats, and may express an operator by others that inferq has.
    try:
        return CompiledModel(read_real_model(core.read_model(model, weights)), settings, on_peer)
    except RuntimeError as error:
        raise refusal or error from None


def compile_model(
    self: Any, model: Any, device_name: Any = None, config: Config = None, *, weights: Any = None
) -> Any:
    if isinstance(model, ov._pyopenvino.Model):  # as the module's own compile_model passes it
        model = ov.Model(model)
    if isinstance(model, ov.Model):
        model = model.clone()  # shares the weights; later edits must not reach the compiled model
        name = model.get_friendly_name()
    else:
        name = os.fspath(model) if isinstance(model, (str, os.PathLike)) else "a model in memory"
    device = device_name or "AUTO"

    def on_peer(refusal: str | Exception) -> Any:
        load = functools.partial(_real_compile_model, self, model, device, config, weights=weights)
        error = RuntimeError(refusal) if isinstance(refusal, str) else refusal
        return _fall_back(self, name, device, config, error, load)

    try:
        _check_device(self, device, config)
        return _compile(self, model, weights, _cpu_settings(self, config), on_peer)
    except (RuntimeError, OSError) as error:
        refusal = error
    return on_peer(refusal)


def import_model(self: Any, model_stream: Any, device_name: Any, config: Config = None) -> Any:
    refusal = RuntimeError("only OpenVINO reads the compiled models that it has exported")
    load = functools.partial(_real_import_model, self, model_stream, device_name, config)
    return _fall_back(self, "an imported model", device_name, config, refusal, load)


def add_extension(self: Any, *arguments: Any, **keywords: Any) -> None:
    _real_add_extension(self, *arguments, **keywords)
    _notes(self).has_extensions = True


def set_property(self: Any, *arguments: Any, **keywords: Any) -> None:
    _real_set_property(self, *arguments, **keywords)
    given = [*arguments, *keywords.values()]
    device_name = next((each for each in given if isinstance(each, str)), "")
    config = next(each for each in given if not isinstance(each, str))
    _notes(self).properties.setdefault(device_name, {}).update(own_config(config))


def get_property(self: Any, *arguments: Any, **keywords: Any) -> Any:
    """Programs choose the types of their ports by the precision, so that must be inferq's."""
    given = [*arguments, *keywords.values()]
    if "CPU" in given and _PRECISION in given:
        with contextlib.suppress(RuntimeError):  # with a property that leaves models to OpenVINO
            return real_value(_PRECISION, (DEFAULTS | _cpu_settings(self))[_PRECISION])
    return _real_get_property(self, *arguments, **keywords)


def take_over(module: ModuleType) -> None:
    for method in (compile_model, import_model, add_extension, set_property, get_property):
        method.__doc__ = getattr(module.Core, method.__name__).__doc__
        setattr(module.Core, method.__name__, method)
    for home in (module, wrappers, sys.modules.get("openvino.runtime", module)):
        vars(home)["AsyncInferQueue"] = AsyncInferQueue
