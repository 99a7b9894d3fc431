"""A session's profile, in the trace format that ONNX Runtime writes."""

import json
import os
import threading
import time
from collections.abc import Mapping
from datetime import datetime

from .. import _core
from ._providers import CPU

# Bounds the memory of a session that is left profiling.
_MAX_EVENTS = 200_000
_MICROSECONDS_PER_SECOND = 1e6


class Profile:
    def __init__(self, prefix: str) -> None:
        self.start_time_ns = time.time_ns()
        self._origin = time.perf_counter()
        stamp = datetime.now().isoformat("_", "milliseconds").replace(":", "-").replace(".", "_")
        self._path = f"{prefix}_{stamp}.json"
        self._events: list[dict[str, object]] = []

    def record_run(self, model: _core.Model, feed: Mapping[str, object]) -> None:
        """Runs the model step by step. The engine times steps only in a run without outputs."""
        if len(self._events) >= _MAX_EVENTS:
            return
        start = time.perf_counter()
        steps = model.profile_steps(feed)
        self.record_since(start, "model_run")
        for kind, name, note, _arithmetic, _operations, seconds in steps:
            is_on_gpu = kind == "device" and name.startswith("cuda")
            provider = "CUDAExecutionProvider" if is_on_gpu else CPU
            details = {"op_name": kind, "provider": provider, "note": note}
            self._record("Node", f"{name or kind}_kernel_time", start, seconds, details)
            start += seconds

    def record_since(self, start: float, name: str) -> None:
        self._record("Session", name, start, time.perf_counter() - start, {})

    def write(self) -> str:
        with open(self._path, "w", encoding="utf-8") as file:
            json.dump(self._events, file)
        return self._path

    def _record(
        self, category: str, name: str, start: float, seconds: float, details: dict[str, str]
    ) -> None:
        self._events.append(
            {
                "cat": category,
                "pid": os.getpid(),
                "tid": threading.get_native_id(),
                "ts": round((start - self._origin) * _MICROSECONDS_PER_SECOND),
                "dur": round(seconds * _MICROSECONDS_PER_SECOND),
                "ph": "X",
                "name": name,
                "args": details,
            }
        )
