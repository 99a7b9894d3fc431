"""Naming devices, and finding out which can be used."""

import functools
import os
import re
import sys
from typing import NamedTuple

from . import _core


class DeviceReport(NamedTuple):
    """One of the devices that a model is on. Its `runs` held `requests`, up to `batch` in each."""

    name: str
    lanes: int
    helper: int
    runs: int
    restarts: int
    requests: int
    batch: int
    batch_obstacle: str | None


def device(name: str, /, **settings: object) -> str:
    """The text for a device with settings, whatever characters they hold.

    Join several devices with ",", and the providers of one session with "+".
    """
    pairs = [f"{_escape(key)}={_escape(value)}" for key, value in settings.items()]
    return f"{name}({','.join(pairs)})" if pairs else name


def devices() -> dict[str, str | None]:
    """Tries each device that inferq knows of. Gives why it cannot be used, or None if it can."""
    reasons: dict[str, str | None] = {}
    while name := _core.device_name(len(reasons)):
        reasons[name] = _core.check_device(name)
    return reasons


@functools.cache
def why_unusable(name: str) -> str | None:
    """Remembered, because starting an accelerator can take seconds."""
    return _core.check_device(name)


def package_path() -> bytes:
    """For the extension: where ONNX Runtime's and NVIDIA's wheels may be."""
    return os.fsencode(os.pathsep.join(entry for entry in sys.path if isinstance(entry, str)))


def _escape(value: object) -> str:
    text = str(int(value) if isinstance(value, bool) else value)
    return re.sub(r"[\\,()=\s]", r"\\\g<0>", text)
