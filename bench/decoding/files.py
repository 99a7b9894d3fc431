"""The decoders' files, which real exporters make once into the model cache."""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench.models import cache_folder

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
DISTILGPT2 = "distilbert/distilgpt2"
WHISPER = "openai/whisper-tiny"

INT4_IR, INT4_GENAI = "smollm-int4-ir", "smollm-int4-genai"
INT4_FILES = (INT4_IR, INT4_GENAI)
FLOAT_FILES = (
    "smollm-f32",
    "smollm-f32-ir",
    "distilgpt2",
    "distilgpt2-ir",
    "whisper-tiny",
    "whisper-tiny-ir",
)
TINY = "tiny"  # built in code

# By the first word of a file's name: the repository, the KV heads and their size.
FAMILIES = {
    "smollm": (SMOLLM, 3, 64),
    "distilgpt2": (DISTILGPT2, 12, 64),
    "whisper": (WHISPER, 6, 64),
}


@dataclass(frozen=True)
class Decoder:
    """An exporter's folder, and the sizes of the cache that the files leave open."""

    folder: Path
    kv_heads: int
    head_size: int

    @property
    def is_ir(self) -> bool:
        return self.folder.name.endswith("-ir")

    @property
    def is_speech(self) -> bool:
        return self.folder.name.startswith("whisper")

    def path(self, part: str = "") -> Path:
        """Returns a model file. A speech model has parts such as "encoder_"."""
        return self.folder / (f"openvino_{part}model.xml" if self.is_ir else f"{part}model.onnx")

    def cache_shape(self, batch: int, length: int) -> tuple[int, int, int, int]:
        return batch, self.kv_heads, length, self.head_size

    def weight_bytes(self) -> int:
        files = (path for path in self.folder.iterdir() if path.suffix in (".bin", ".data"))
        return sum(path.stat().st_size for path in files)


def cached_decoder(name: str, libraries_python: str) -> Decoder:
    """Returns a file of the cache, exporting it first if need be."""
    repository, kv_heads, head_size = FAMILIES[name.partition("-")[0]]
    folder = cache_folder().absolute() / "decoding" / name
    if not folder.exists():
        print(f"making {folder}", file=sys.stderr, flush=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        # onnxruntime-genai's builder needs transformers 5, and optimum needs 4.
        python = sys.executable if name == INT4_GENAI else libraries_python
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".making-") as scratch:
            made = Path(scratch, name)
            script = Path(__file__).with_name("export.py")
            subprocess.run([python, script, repository, made], check=True, stdout=sys.stderr)
            made.replace(folder)
    return Decoder(folder, kv_heads, head_size)
