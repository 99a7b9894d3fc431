"""The ways in which each engine is set up."""

import os
from dataclasses import dataclass

IN_FLIGHT = 4


@dataclass(frozen=True)
class Setup:
    """One engine with one set of options. `module` is what a program imports."""

    module: str
    note: str = ""
    threads: int | None = None  # None leaves the engine's default
    callers: int = 1  # threads that call one ONNX Runtime session
    run_async: bool = False  # use the session's run_async instead of calling threads
    depth: int = IN_FLIGHT
    hint: str = "THROUGHPUT"  # OpenVINO's performance hint
    precision: str | None = "f32"  # None leaves OpenVINO's default, bf16 where the CPU has it
    avx2: bool = False
    provider: str = "CPUExecutionProvider"  # for ONNX Runtime itself
    device: str | None = None  # for inferq

    @property
    def engine(self) -> str:
        return self.module.partition(".")[0]

    @property
    def label(self) -> str:
        return f"{self.module}, {self.note}" if self.note else self.module


def core_count() -> int:
    return len(os.sched_getaffinity(0))


def own_setup(api: str) -> Setup:
    """Returns inferq on its default settings, through "native" or a peer's API."""
    return Setup("inferq" if api == "native" else f"inferq.{api}", callers=IN_FLIGHT)


OPENVINO_THROUGHPUT = Setup("openvino", "throughput hint")
OPENVINO_LATENCY = Setup("openvino", "latency hint", hint="LATENCY")
ONNXRUNTIME_ALL_CORES = Setup("onnxruntime", "one caller", threads=core_count())
ONNXRUNTIME_PER_CORE = Setup("onnxruntime", "a caller per core", threads=1, callers=core_count())

THROUGHPUT_PEERS = (ONNXRUNTIME_PER_CORE, ONNXRUNTIME_ALL_CORES, OPENVINO_THROUGHPUT)
LATENCY_PEERS = (ONNXRUNTIME_ALL_CORES, OPENVINO_LATENCY)
