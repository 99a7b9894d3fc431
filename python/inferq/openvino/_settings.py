"""The properties that a program may set, and what they mean to inferq."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping
from typing import Any

from ._types import Type
from .properties import CacheMode, hint, log
from .properties.streams import Num

Settings = dict[str, Any]
Config = Mapping[str, Any] | tuple[str, Any] | None

LEGACY_KEYS = {
    "CPU_BIND_THREAD": "ENABLE_CPU_PINNING",
    "CPU_THREADS_NUM": "INFERENCE_NUM_THREADS",
    "CPU_THROUGHPUT_STREAMS": "NUM_STREAMS",
}


def _flag(value: Any) -> bool:
    # NUMA and HYBRID_AWARE are the older ways to ask for pinning.
    words = {"YES": True, "TRUE": True, "NO": False, "FALSE": False}
    return {**words, "NUMA": True, "HYBRID_AWARE": True}[str(value).upper()]


def _count(value: Any) -> int:
    if int(value) < 0:
        raise ValueError
    return int(value)


def _streams(value: Any) -> int:
    word = str(value).removeprefix("CPU_THROUGHPUT_")
    number = {"AUTO": Num.AUTO, "NUMA": Num.NUMA}[word] if word.isalpha() else int(word)
    if number < Num.NUMA:
        raise ValueError
    return int(number)


def _precision(value: Any) -> Type:
    precision = Type(value)
    if precision not in (Type.f32, Type.bf16, Type.f16, Type.i16, Type.dynamic):
        raise ValueError
    return precision


def _anything(value: Any) -> Any:
    return value


def _choice(default: enum.Enum) -> tuple[Callable[[Any], Any], Any]:
    kind = type(default)
    return (lambda value: value if isinstance(value, kind) else kind[value]), default


# Each key's parser and default. docs/openvino.md says which have any effect.
_WRITABLE: dict[str, tuple[Callable[[Any], Any], Any]] = {
    "INFERENCE_NUM_THREADS": (_count, 0),
    "INFERENCE_PRECISION_HINT": (_precision, Type.f32),
    "NUM_STREAMS": (_streams, 1),
    "PERFORMANCE_HINT": _choice(hint.PerformanceMode.LATENCY),
    "PERFORMANCE_HINT_NUM_REQUESTS": (_count, 0),
    "ALLOW_AUTO_BATCHING": (_flag, False),
    "AUTO_BATCH_TIMEOUT": (_count, 0),
    "CACHE_DIR": (str, ""),
    "CACHE_MODE": _choice(CacheMode.OPTIMIZE_SPEED),
    "COMPILATION_NUM_THREADS": (_count, 0),
    "CPU_DENORMALS_OPTIMIZATION": (_flag, False),
    "CPU_SPARSE_WEIGHTS_DECOMPRESSION_RATE": (float, 1.0),
    "DEVICE_ID": (str, ""),
    "DYNAMIC_QUANTIZATION_GROUP_SIZE": (_count, 0),
    "ENABLE_CPU_PINNING": (_flag, False),
    "ENABLE_CPU_RESERVATION": (_flag, False),
    "ENABLE_HYPER_THREADING": (_flag, True),
    "ENABLE_MMAP": (_flag, True),
    "ENABLE_TENSOR_PARALLEL": (_flag, False),
    "ENABLE_WEIGHTLESS": (_flag, False),
    "EXECUTION_MODE_HINT": _choice(hint.ExecutionMode.PERFORMANCE),
    "FORCE_TBB_TERMINATE": (_flag, False),
    "KEY_CACHE_GROUP_SIZE": (_count, 0),
    "KEY_CACHE_PRECISION": (_anything, Type.f32),
    "KV_CACHE_PRECISION": (_anything, Type.f32),
    "LOG_LEVEL": _choice(log.Level.NO),
    "MODEL_DISTRIBUTION_POLICY": (_anything, frozenset()),
    "MODEL_PRIORITY": _choice(hint.Priority.MEDIUM),
    "MULTI_DEVICE_PRIORITIES": (str, ""),
    "PERF_COUNT": (_flag, False),
    "SCHEDULING_CORE_TYPE": _choice(hint.SchedulingCoreType.ANY_CORE),
    "TBB_PARTITIONER": (_anything, "STATIC"),
    "VALUE_CACHE_GROUP_SIZE": (_count, 0),
    "VALUE_CACHE_PRECISION": (_anything, Type.f32),
    "WEIGHTS_PATH": (str, ""),
}
DEFAULTS = {key: default for key, (_, default) in _WRITABLE.items()}


def _advice(key: str, value: Any) -> str:
    if type(value).__module__.partition(".")[0] == "openvino":
        return "It comes from the real openvino package; import it from inferq.openvino instead"
    return f"It takes values such as {DEFAULTS[key]!r}"


def parse_config(config: Config, device: str = "CPU") -> Settings:
    """Passes over the keys that only an accelerator knows."""
    settings: Settings = {}
    for given, value in [config] if isinstance(config, tuple) else (config or {}).items():
        key = LEGACY_KEYS.get(given, str(given))
        if key == "DEVICE_PROPERTIES":
            settings.update(parse_config(value.get(device), device))
        elif key not in _WRITABLE:
            if device == "CPU":
                raise RuntimeError(f"Unsupported property {key} by CPU plugin.")
        else:
            try:
                settings[key] = _WRITABLE[key][0](value)
            except (KeyError, TypeError, ValueError):
                raise RuntimeError(
                    f"Wrong value {value} for property key {key}. {_advice(key, value)}"
                ) from None
    return settings


def _asked_streams(settings: Settings) -> int:
    wants_latency = settings.get("PERFORMANCE_HINT") in (None, hint.PerformanceMode.LATENCY)
    return int(settings.get("NUM_STREAMS", 1 if wants_latency else Num.AUTO))


def asks_for_one_stream(settings: Settings) -> bool:
    return _asked_streams(settings) in (0, 1, Num.NUMA)


def resolve_streams(settings: Settings, threads: int, full_depth: int) -> tuple[int, int]:
    """The streams to report, and the number of requests that a program should keep in flight."""
    streams = _asked_streams(settings)
    if streams == Num.AUTO:
        requests = min(full_depth, settings.get("PERFORMANCE_HINT_NUM_REQUESTS") or full_depth)
        return min(threads, requests), requests
    streams = 1 if streams == Num.NUMA else min(streams, threads)
    return streams, max(streams, 1)


def resolve_precision(settings: Settings) -> str | None:
    """The engine's name for the precision that the program states, if it states one."""
    asked: Type = settings.get("INFERENCE_PRECISION_HINT", Type.dynamic)
    if asked is not Type.dynamic:
        return asked.name
    return "f32" if settings.get("EXECUTION_MODE_HINT") is hint.ExecutionMode.ACCURACY else None


def precision_type(precision: str) -> Type:
    """OpenVINO's programs know only these three."""
    return {"f32": Type.f32, "bf16": Type.bf16}.get(precision, Type.f16)


def resolve_rounding(settings: Settings) -> tuple[Type, int]:
    """The type of a KV cache, f32 for one that inferq lacks, and the activations' group size."""
    asked = settings.get("KV_CACHE_PRECISION")
    name = asked.name if isinstance(asked, Type) else str(asked).lower()
    cache = {"f16": Type.f16, "u8": Type.u8}.get(name, Type.f32)
    return cache, settings.get("DYNAMIC_QUANTIZATION_GROUP_SIZE", 0)
