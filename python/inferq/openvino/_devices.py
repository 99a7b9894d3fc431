"""Device names. CPU is inferq's own; GPU and NPU are those of an installed onnxruntime-openvino."""

from __future__ import annotations

from .._devices import device, why_unusable
from ._settings import Settings
from ._types import Type
from .properties.hint import ExecutionMode

# These choose among the devices that follow a colon. Without a list they get the CPU.
_VIRTUAL_DEVICES = ("AUTO", "BATCH", "HETERO", "MULTI")
_ACCELERATORS = ("GPU", "NPU")


def candidates(device_name: str) -> list[str]:
    """The devices that the name allows, in order of preference."""
    head, _, listed = device_name.partition(":")
    if head not in _VIRTUAL_DEVICES:
        return ["CPU" if device_name == "CPU.0" else device_name]
    names = [name.strip().partition("(")[0] for name in listed.split(",")]
    wanted = [name for name in names if name and not name.startswith("-")] or ["CPU"]
    found = [each for name in wanted for each in candidates(name)]
    return [name for name in found if f"-{name}" not in names]


def reaches_cpu(device_name: str) -> bool:
    return "CPU" in candidates(device_name)


def available() -> list[str]:
    return [name for name in ("CPU", *_ACCELERATORS) if not _why_not(name)]


def choose(device_name: str, is_onnx_as_read: bool = True) -> list[str]:
    """The first candidate that can run the model, or for MULTI all that can."""
    chosen, reasons = [], []
    for name in candidates(device_name):
        reason = _why_not(name)
        if not reason and name != "CPU" and not is_onnx_as_read:
            reason = f"{name} takes only an ONNX model that has not been reshaped or edited"
        if reason:
            reasons.append(reason)
        elif not device_name.startswith("MULTI"):
            return [name]
        else:
            chosen.append(name)
    if not chosen:
        raise RuntimeError(
            f'Device with "{device_name}" name is not registered in the OpenVINO Runtime. '
            + "; ".join(reasons)
        )
    return chosen


def complete_name(device_name: str, settings: Settings) -> str:
    """The name with what properties add to it: a list of devices, or a device's number."""
    if device_name in _VIRTUAL_DEVICES and (listed := settings.get("MULTI_DEVICE_PRIORITIES")):
        return f"{device_name}:{listed}"
    if device_name in _ACCELERATORS and (number := settings.get("DEVICE_ID")):
        return f"{device_name}.{number}"
    return device_name


def engine_device(devices: dict[str, Settings]) -> str:
    return ",".join(
        "cpu" if name == "CPU" else _accelerator(name, settings)
        for name, settings in devices.items()
    )


def _accelerator(name: str, settings: Settings) -> str:
    options = {"cache_dir": settings["CACHE_DIR"]} if settings.get("CACHE_DIR") else {}
    precision = settings.get("INFERENCE_PRECISION_HINT")
    if precision in (Type.f32, Type.f16):
        options["precision"] = "FP32" if precision is Type.f32 else "FP16"
    elif settings.get("EXECUTION_MODE_HINT") is ExecutionMode.ACCURACY:
        options["precision"] = "ACCURACY"
    return device("ort:openvino", device_type=name, **options)


def _why_not(name: str) -> str | None:
    if name == "CPU":
        return None
    if name.partition(".")[0] not in _ACCELERATORS:
        return 'inferq.openvino has only "CPU", and "GPU" and "NPU" through onnxruntime-openvino'
    return why_unusable(device("ort:openvino", device_type=name))
