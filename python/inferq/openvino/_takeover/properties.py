"""The values of properties, between the real package's classes and inferq's."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import Any

from .._settings import Config, Settings
from .._types import Type
from .peer import ov


def _own_value(value: Any) -> Any:
    if isinstance(value, ov.OVAny):
        return _own_value(value.value)
    if isinstance(value, Mapping):
        return own_config(value)
    if isinstance(value, ov.Type):
        return value.get_type_name()
    if isinstance(value, ov.properties.streams.Num):
        return value.to_integer()
    return value.name if hasattr(type(value), "__members__") else value


def own_config(config: Config) -> Settings:
    pairs = [config] if isinstance(config, tuple) else (config or {}).items()
    return {key() if callable(key) else key: _own_value(value) for key, value in pairs}


def real_value(key: str, value: Any) -> Any:
    if key.endswith(("_PRECISION", "_PRECISION_HINT")):
        return getattr(ov.Type, value.name if isinstance(value, Type) else str(value), value)
    if isinstance(value, enum.Enum):
        for module in (ov.properties, ov.properties.hint, ov.properties.log):
            if kind := getattr(module, type(value).__name__, None):
                return getattr(kind, value.name)
    return value
