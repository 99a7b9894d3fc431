"""The engines that decode, and which of them read each kind of file."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Engine:
    """A program of `programs.py`, and the module that it imports."""

    name: str
    module: str
    program: str
    options: tuple[tuple[str, object], ...] = ()

    @property
    def is_ours(self) -> bool:
        return is_ours(self.name)

    def given(self, **options: object) -> "Engine":
        return replace(self, options=tuple(options.items()))

    def on_inferq(self) -> "Engine":
        """Returns the same program on inferq's form of the peer's API."""
        return replace(self, name=f"inferq.{self.name}", module=f"inferq.{self.module}")


def is_ours(name: str) -> bool:
    return name.startswith("inferq")


OPENVINO = Engine("openvino", "openvino", "request")
ONNXRUNTIME = Engine("onnxruntime", "onnxruntime", "run")
BINDING = Engine("onnxruntime-binding", "onnxruntime", "binding")
GENAI = Engine("onnxruntime-genai", "onnxruntime_genai", "generator")
NATIVE = Engine("inferq", "inferq", "native")
# It is given the cache's type and the activations' groups that OpenVINO takes by default.
ROUNDED = Engine("inferq-rounded", "inferq", "native")

FOR_IR = (OPENVINO, NATIVE, ROUNDED, OPENVINO.on_inferq())
FOR_GENAI = (
    GENAI,
    ONNXRUNTIME,
    BINDING,
    NATIVE,
    ROUNDED,
    ONNXRUNTIME.on_inferq(),
    BINDING.on_inferq(),
)
NAMES = list(dict.fromkeys(engine.name for engine in (*FOR_IR, *FOR_GENAI)))


def pair(file: str) -> tuple[Engine, Engine]:
    """Returns the peer for a file's format, and the same program on inferq."""
    peer = OPENVINO if file.endswith("-ir") else ONNXRUNTIME
    return peer, peer.on_inferq()
