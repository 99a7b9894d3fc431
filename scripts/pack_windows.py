"""Packs a Windows build: a wheel for each of its extensions, and a zip of the C library."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scikit_build_core.build import prepare_metadata_for_build_wheel

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ["inferq.dll", "inferq.exe", "inferq-helper.exe"]
# What concerns the CUDA module, which only Linux has.
CUDA_LICENCE = " AND LicenseRef-NVIDIA-Proprietary"


def write_metadata(folder: Path, tag: str) -> str:
    """Returns the distribution's name and version."""
    record: Path = folder / prepare_metadata_for_build_wheel(str(folder))
    metadata = (record / "METADATA").read_text(encoding="utf-8")
    (record / "METADATA").write_text(metadata.replace(CUDA_LICENCE, ""), encoding="utf-8")
    (record / "WHEEL").write_text(
        f"Wheel-Version: 1.0\nGenerator: inferq\nRoot-Is-Purelib: false\nTag: {tag}\n"
    )
    (record / "entry_points.txt").write_text("[console_scripts]\ninferq = inferq._command:main\n")
    return record.stem


def pack_wheel(build: Path, extension: Path, destination: Path) -> str:
    python = extension.suffixes[0].removeprefix(".").removesuffix("-win_amd64")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        built = shutil.ignore_patterns("__pycache__", "*.so", "inferq-helper")
        shutil.copytree(ROOT / "python/inferq", folder / "inferq", ignore=built)
        for file in ["_inferq_redirect.py", "inferq-redirect.pth"]:
            shutil.copy(ROOT / "python" / file, folder)
        for path in [extension, *(build / program for program in PROGRAMS)]:
            shutil.copy(path, folder / "inferq")
        release = write_metadata(folder, f"{python}-{python}-win_amd64")
        command = [sys.executable, "-m", "wheel", "pack", name, "--dest-dir", str(destination)]
        subprocess.run(command, check=True)
    return release


def pack_library(build: Path, stem: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        command = ["cmake", "--install", str(build), "--prefix", f"{name}/{stem.name}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        print(shutil.make_archive(str(stem), "zip", name))


def main() -> None:
    build, destination = (Path(argument).resolve() for argument in sys.argv[1:])
    destination.mkdir(exist_ok=True)
    (release,) = {pack_wheel(build, path, destination) for path in build.glob("python/_core.*.pyd")}
    pack_library(build, destination / f"{release}-windows-x86_64")


if __name__ == "__main__":
    main()
