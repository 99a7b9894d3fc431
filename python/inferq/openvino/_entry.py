"""Core, where a program reads and compiles its models."""

from __future__ import annotations

import io
import os
import platform
from dataclasses import dataclass
from typing import Any

from .. import _core
from ..errors import Error, NotFoundError
from . import _devices
from ._absent import absent
from ._compiled import CompiledModel
from ._model import Model
from ._rt_info import from_onnx
from ._settings import DEFAULTS, LEGACY_KEYS, Config, Settings, parse_config
from ._tensor import Tensor
from .properties import device

# The release whose behaviour the tests compare with. Programs parse it to choose their calls.
_API_YEAR, _API_MINOR = 2026, 5
_SNIFFED_BYTES = 256


def get_version() -> str:
    """As in OpenVINO a build's number follows the release, for programs parse the two as one."""
    return f"{_API_YEAR}.{_API_MINOR}.0-0-inferq-{_core.version}"


@dataclass
class Version:
    build_number: str
    description: str = "inferq"
    major: int = _API_YEAR
    minor: int = _API_MINOR
    patch: int = 0


def _device_facts(name: str) -> Settings:
    if name != "CPU":
        return {"EXECUTION_DEVICES": [name], "FULL_DEVICE_NAME": f"{name} (onnxruntime-openvino)"}
    return {
        "AVAILABLE_DEVICES": [""],
        "DEVICE_ARCHITECTURE": platform.machine(),
        "DEVICE_TYPE": device.Type.INTEGRATED,
        "EXECUTION_DEVICES": ["CPU"],
        "FULL_DEVICE_NAME": f"{platform.machine()} CPU (inferq)",
        "OPTIMIZATION_CAPABILITIES": ["FP32", "INT8"],
        "RANGE_FOR_ASYNC_INFER_REQUESTS": (1, 1, 1),
        "RANGE_FOR_STREAMS": (1, _core.thread_count()),
    }


def _path_and_bytes(source: Any) -> tuple[bytes | None, Any]:
    if isinstance(source, (str, os.PathLike)):
        return os.fsencode(source) or None, None
    if isinstance(source, io.BytesIO):
        return None, source.getvalue()
    return None, source.bytes_data if isinstance(source, Tensor) else source


def _onnx_file(source: Any) -> str | bytes | None:
    """What a provider can load the same model from. An IR begins as markup does."""
    path, data = _path_and_bytes(source)
    if path:
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            return None  # the engine says what is wrong
        with open(path, "rb") as file:
            data = file.read(_SNIFFED_BYTES)
    if data is None or bytes(data[:_SNIFFED_BYTES]).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        return None
    return os.fsdecode(os.path.abspath(path)) if path else bytes(data)


class Core:
    def __init__(self) -> None:
        self._settings: Settings = {}
        self._accelerator_settings: dict[str, Settings] = {}

    def _settings_for(self, name: str, config: Config = None) -> Settings:
        """What is set for "GPU" holds for "GPU.1" too."""
        names = dict.fromkeys([name.partition(".")[0], name])
        settings = dict(self._settings)
        for each in names:
            settings.update(self._accelerator_settings.get(each, {}))
        for each in names:
            settings.update(parse_config(config, each))
        return settings

    def read_model(self, model: Any, weights: Any = None, config: Config = None) -> Model:
        """Each of `model` and `weights` is a path or bytes. Beside a Tensor, a string is XML."""
        parse_config(config)
        if isinstance(model, str) and isinstance(weights, Tensor):
            model = model.encode()
        try:
            onnx_file = _onnx_file(model)
            # OpenVINO reads no weights for an ONNX model, so programs may name an absent .bin.
            weights = weights if onnx_file is None else None
            graph = _core.Graph.read(*_path_and_bytes(model), *_path_and_bytes(weights))
        except NotFoundError as error:
            raise RuntimeError(f"Could not open the file: {error}") from error
        except Error as error:
            raise RuntimeError(f"Unable to read the model: {error}") from error
        read = Model._from_graph(graph)
        read._file = onnx_file
        if onnx_file is not None:
            read.rt_info = from_onnx(graph.metadata)
        return read

    def compile_model(
        self,
        model: Any,
        device_name: str | None = None,
        config: Config = None,
        *,
        weights: Any = None,
    ) -> CompiledModel:
        given = device_name or "AUTO"
        wanted = _devices.complete_name(given, self._settings_for(given, config))
        _devices.choose(wanted)
        settings = self._settings_for("CPU", config)
        source = model if isinstance(model, Model) else self.read_model(model, weights)
        names = _devices.choose(wanted, source._file is not None)
        devices = {name: self._settings_for(name, config) for name in names}
        return CompiledModel(source, devices[names[0]] if len(names) == 1 else settings, devices)

    def query_model(self, model: Model, device_name: str, config: Config = None) -> dict[str, str]:
        name = _devices.choose(device_name, model._file is not None)[0]
        return {node.friendly_name: name for node in model.get_ordered_ops()}

    def set_property(self, device_name: Any = None, properties: Config = None) -> None:
        """Takes properties, or a device and properties."""
        if not isinstance(device_name, str):
            device_name, properties = "CPU", device_name or properties
        if _devices.reaches_cpu(device_name or "CPU"):
            self._settings.update(parse_config(properties))
        else:
            own = self._accelerator_settings.setdefault(device_name, {})
            own.update(parse_config(properties, device_name))

    def set_config(self, config: Config, device_name: str = "") -> None:
        self.set_property(device_name, config)

    def get_property(self, device_name: str, property: str | None = None) -> Any:
        """Takes a device and a key, or a key."""
        if property is None:
            device_name, property = "CPU", device_name
        name = _devices.choose(device_name or "CPU")[0]
        facts = _device_facts(name)
        found = {
            "SUPPORTED_PROPERTIES": {
                **dict.fromkeys(["SUPPORTED_PROPERTIES", *facts], "RO"),
                **dict.fromkeys(DEFAULTS, "RW"),
            },
            **facts,
            **DEFAULTS,
            **self._settings_for(name),
        }
        key = LEGACY_KEYS.get(property, property)
        if key not in found:
            raise RuntimeError(f"Cannot get unsupported property: {key}")
        return found[key]

    get_metric = get_config = get_property

    def get_available_devices(self) -> list[str]:
        return _devices.available()

    available_devices = property(get_available_devices)

    def get_versions(self, device_name: str) -> dict[str, Version]:
        names = _devices.candidates(device_name)
        return {name: Version(get_version()) for name in _devices.available() if name in names}

    def add_extension(self, extension: Any, device_name: str = "") -> None:
        if extension != []:
            raise RuntimeError(
                f"Cannot add extension {extension}: inferq does not load OpenVINO's extensions"
            )

    import_model = absent("Core.import_model")

    def __repr__(self) -> str:
        return "<Core: available plugins[CPU]>"


def compile_model(model: Any, device_name: str = "AUTO", config: Config = None) -> CompiledModel:
    return Core().compile_model(model, device_name, config)
