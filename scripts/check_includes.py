"""Checks that includes point one way, and that only the system layer knows the system."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# Each folder of src/ may include these, and whatever they may include.
BELOW = {
    "api": ["runtime", "formats"],
    "runtime": ["devices"],
    "formats": ["devices"],
    "devices": ["passes", "kernels", "parallel"],
    "passes": ["ops"],
    "ops": ["graph"],
    "graph": ["tensor"],
    "tensor": ["base"],
    "kernels": ["base"],
    "parallel": ["base"],
    "base": [],
}

# These see the engine through inferq.h alone. They may use the system layer.
CLIENTS = ["cli", "python", "compat", "examples"]

# A program of its own, which serves the whole engine to the isolated device beside it.
HELPER = ROOT / "src/devices/isolation/helper"

SYSTEM_LAYER = ROOT / "src/base/os"
# It is built for Linux alone, as the benchmarks are.
CUDA_MODULE = ROOT / "src/devices/cuda/module"

SYSTEM_CONDITIONAL = re.compile(
    r"\s*#\s*(el)?if.*(WIN32|WIN64|MINGW|_MSC_VER|__linux|__unix|__APPLE__|__GLIBC__|__CYGWIN__)"
)
SYSTEM_HEADER = re.compile(
    r'\s*#\s*include\s*["<]((sys|linux|base/os/\w+)/|'
    r"(dirent|dlfcn|fcntl|glob|io|link|poll|pthread|sched|signal|spawn|unistd|windows)\.h)"
)


def reachable(layer: str) -> set[str]:
    return {layer}.union(*map(reachable, BELOW.get(layer, [])))


def engine_includes(folder: Path) -> Iterator[tuple[Path, int, str]]:
    """The file, the line and the included folder of src/, for each include that leads there."""
    source = ROOT / "src"
    for path in sorted(folder.rglob("*.[ch]")):
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
            if match := re.match(r'\s*#\s*include\s*["<](.+?)[">]', line):
                for target in (path.parent / match[1]).resolve(), (source / match[1]).resolve():
                    is_ours = target.is_file() and target.is_relative_to(source)
                    if is_ours and target.parent != SYSTEM_LAYER:
                        yield path, number, target.relative_to(source).parts[0]


def system_faults() -> Iterator[str]:
    for folder in ["src", "include", *CLIENTS]:
        for path in sorted((ROOT / folder).rglob("*.[ch]")):
            if path.is_relative_to(SYSTEM_LAYER) or path.is_relative_to(CUDA_MODULE):
                continue
            for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
                if SYSTEM_CONDITIONAL.match(line) or SYSTEM_HEADER.match(line):
                    yield f"{path.relative_to(ROOT)}:{number}: only src/base/os may know the system"


def main() -> None:
    allowed = {folder: reachable(folder.name) for folder in (ROOT / "src").iterdir()}
    allowed |= {ROOT / client: set() for client in CLIENTS}
    faults = [
        f"{path.relative_to(ROOT)}:{number}: {folder.name} must not include {layer}"
        for folder, layers in allowed.items()
        for path, number, layer in engine_includes(folder)
        if layer not in layers and not path.is_relative_to(HELPER)
    ]
    sys.exit("\n".join([*faults, *system_faults()]) or None)


if __name__ == "__main__":
    main()
