"""python fuzz/seeds.py FOLDER: collects the fuzzers' seeds from the models that tests load."""

import hashlib
import io
import os
import re
import sys
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest

import inferq

ROOT = Path(__file__).resolve().parent.parent
LARGEST_BYTES = 16384
ONNX_VERSION_TAG = b"\x08"
# These tests are about files, operators and rewrites; the others add no new kind of model.
TESTS = "test_(conformance|control|cpu|empty|holders|ir|narrow|onnx|open|ops|passes|series).*"


class Corpus:
    """Keeps a model only if it is small and has something that no earlier one had."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.seen: set[Hashable] = set()

    def write(self, content: bytes, *targets: str) -> None:
        for target in targets:
            (self.folder / target).mkdir(parents=True, exist_ok=True)
            (self.folder / target / hashlib.sha256(content).hexdigest()[:16]).write_bytes(content)

    def offer(self, source: Any) -> None:
        path = Path(source) if isinstance(source, str | os.PathLike) else None
        content = path.read_bytes() if path else bytes(source)
        is_ir = not content.startswith(ONNX_VERSION_TAG)
        if is_ir and path and path.with_suffix(".bin").exists():
            content += b"\0" + path.with_suffix(".bin").read_bytes()
        if len(content) > LARGEST_BYTES:
            return
        features = ir_features(content) if is_ir else onnx_features(content)
        if not features <= self.seen:
            self.seen |= features
            self.write(content, "ir" if is_ir else "onnx", "run")


def onnx_features(content: bytes) -> set[Hashable]:
    graph = onnx.load_from_string(content).graph
    constants = {tensor.name for tensor in graph.initializer}
    operands = {
        (
            node.op_type,
            *(name in constants for name in node.input),
            *(a.name for a in node.attribute),
        )
        for node in graph.node
    }
    types = {value.type.tensor_type.elem_type for value in graph.input}
    return {*operands, *types, frozenset(node.op_type for node in graph.node)}


def ir_features(content: bytes) -> set[Hashable]:
    return set(re.findall(rb' type="\w+" version="\w+"|\w+="[a-z_]+"', content))


def write_arrays(corpus: Corpus) -> None:
    for dtype in "<f4", ">i8", "|b1", "<f2":
        for shape in (), (0,), (2, 3, 2):
            for order in "CF":
                for version in (1, 0), (2, 0):
                    file = io.BytesIO()
                    array = np.ones(shape, dtype, order)  # type: ignore[call-overload]
                    np.lib.format.write_array(file, array, version)
                    corpus.write(file.getvalue(), "npy")


def main() -> None:
    corpus = Corpus(Path(sys.argv[1]))
    write_arrays(corpus)
    corpus.write((ROOT / "demo" / "digits.onnx").read_bytes(), "onnx", "run")
    load = inferq.load

    def load_and_keep(source: Any, *arguments: Any, **options: Any) -> inferq.Model:
        model = load(source, *arguments, **options)
        corpus.offer(source)
        return model

    inferq.load = load_and_keep  # type: ignore[assignment]
    tests = (ROOT / "tests" / "python").glob("*.py")
    # Whether they pass is not this program's concern.
    pytest.main(["-q", "--tb=no", *(str(path) for path in tests if re.match(TESTS, path.name))])


if __name__ == "__main__":
    main()
