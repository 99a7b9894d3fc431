"""export.py REPOSITORY FOLDER: exports a decoder in the form that the folder's name gives."""

import importlib
import subprocess
import sys
from pathlib import Path
from typing import Any


def optimum_class(name: str) -> Any:
    """Returns the class of optimum that makes and runs the file with this name."""
    task = "SpeechSeq2Seq" if name.startswith("whisper") else "CausalLM"
    module, prefix = ("intel", "OV") if name.endswith("-ir") else ("onnxruntime", "ORT")
    return getattr(importlib.import_module(f"optimum.{module}"), f"{prefix}ModelFor{task}")


def _build_genai(repository: str, folder: Path) -> None:
    from huggingface_hub import snapshot_download

    snapshot = snapshot_download(repository, allow_patterns=["*.json", "*.txt", "*.safetensors"])
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
    options = ["-i", snapshot, "-o", str(folder), "-p", "int4", "-e", "cpu"]
    subprocess.run([*builder, *options], check=True, cwd=folder.parent)


def export(repository: str, folder: Path) -> None:
    if folder.name.endswith("-genai"):
        _build_genai(repository, folder)
        return
    options: dict[str, object] = {}
    if folder.name.endswith("-int4-ir"):
        settings = importlib.import_module("optimum.intel").OVWeightQuantizationConfig
        options["quantization_config"] = settings(bits=4, group_size=64)
    elif folder.name.endswith("-ir"):
        options["load_in_8bit"] = False
    model = optimum_class(folder.name).from_pretrained(repository, export=True, **options)
    model.save_pretrained(folder)


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]))
