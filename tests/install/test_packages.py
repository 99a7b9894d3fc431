"""The sdist and the wheel, and installing from a Git repository."""

import ctypes
import re
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

MOST_WHEEL_BYTES = 10_000_000
PART_OF_GLIBC = re.compile(r"lib(c|m|dl|rt|pthread)\.so\.\d|ld-linux.*")
CUDA_MODULE = "libinferq-cuda.so"
ISOLATED = "cpu(isolate=1)"


@pytest.fixture(scope="module")
def wheel(root):
    (path,) = root.glob("dist/*linux*.whl")
    return path


@pytest.fixture(scope="module")
def unpacked(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture(scope="module")
def repository(root, run, tmp_path_factory):
    """The working tree as one commit, with the changes that the checkout has not committed."""
    folder = tmp_path_factory.mktemp("repository")
    run("git", "init", folder)
    git = ["git", "-C", root, f"--git-dir={folder}/.git", "--work-tree=."]
    run(*git, "add", "--all")
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run(*git, *author, "commit", "--no-gpg-sign", "--message=Working tree")
    return folder


@pytest.fixture(scope="module", params=["wheel", "git"])
def programs(request, run, tmp_path_factory):
    """The folder of programs in a new environment that has inferq."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "wheel":
        source = request.getfixturevalue("wheel")
    else:
        source = f"git+file://{request.getfixturevalue('repository')}"
    run(sys.executable, "-m", "venv", folder)
    pip = [folder / "bin/pip", "install", "--no-compile"]
    # pip builds in TMPDIR, and ccache knows the sources by their paths below its base.
    run(*pip, source, "huggingface_hub", "tokenizers>=1", TMPDIR=folder, CCACHE_BASEDIR=folder)
    return folder / "bin"


def test_the_sdist_holds_the_repositorys_files_and_no_others(root, repository, run):
    (path,) = root.glob("dist/*.tar.gz")
    with tarfile.open(path) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names == {"PKG-INFO", *run("git", "-C", repository, "ls-files").splitlines()}


def test_the_wheel_is_small_and_has_its_types_and_licences(wheel):
    assert wheel.stat().st_size < MOST_WHEEL_BYTES
    with zipfile.ZipFile(wheel) as archive:
        paths = [Path(name) for name in archive.namelist()]
    assert {"py.typed", "_core.pyi", "LICENSE", "NOTICE"} <= {path.name for path in paths}
    assert {
        path.name for path in paths if len(path.parts) == 1 and path.suffix in (".py", ".pth")
    } == {
        "_inferq_redirect.py",
        "inferq-redirect.pth",
    }
    assert not [path for path in paths if path.suffix in (".pyc", ".c", ".h", ".a")]


def dynamic_entries(run, tag, *binaries):
    return set(re.findall(rf"\({tag}\).*\[(.*)\]", run("readelf", "--dynamic", *binaries)))


def needed_beyond_glibc(run, *binaries):
    names = dynamic_entries(run, "NEEDED", *binaries)
    return {name for name in names if not PART_OF_GLIBC.fullmatch(name)}


def test_the_wheel_needs_only_glibc(wheel, unpacked, run):
    """Stricter than auditwheel, whose policies let a wheel rely on the system's expat."""
    assert "manylinux" in wheel.name
    files = [path for path in unpacked.rglob("*") if path.is_file() and path.name != CUDA_MODULE]
    binaries = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
    names = {path.name.partition(".")[0] for path in binaries}
    assert names == {"inferq", "inferq-helper", "libinferq-python", "_core"}
    assert needed_beyond_glibc(run, *binaries) == {"libinferq-python.so"}


def test_the_cuda_module_needs_the_driver_and_what_the_extra_brings(unpacked, run):
    module = unpacked / "inferq" / CUDA_MODULE
    # cuDNN needs the C++ runtime too.
    needed = needed_beyond_glibc(run, module) - {"libstdc++.so.6", "libgcc_s.so.1"}
    assert needed == {"libcuda.so.1", "libcublasLt.so.13", "libcudnn.so.9"}
    # No folder of the machine that built it.
    assert dynamic_entries(run, "R(?:UN)?PATH", module) == {
        "$ORIGIN/../nvidia/cu13/lib:$ORIGIN/../nvidia/cudnn/lib"
    }
    (metadata,) = unpacked.glob("*.dist-info/METADATA")
    extra = re.findall(r'^Requires-Dist: ([\w-]+).*extra == "cuda"', metadata.read_text(), re.M)
    assert extra == ["nvidia-cublas", "nvidia-cuda-nvrtc", "nvidia-cudnn-cu13"]


def has_driver():
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


@pytest.mark.skipif(has_driver(), reason="this machine has a driver")
def test_without_a_driver_nothing_of_cuda_is_loaded(root, programs, run):
    program = f"""
import numpy, inferq, inferq.onnxruntime as ort, inferq.openvino as ov
model = {str(root / "demo/digits.onnx")!r}
inferq.load(model)(numpy.load({str(root / "demo/images.npy")!r})[:1])
session = ort.InferenceSession(model, providers=["CUDAExecutionProvider"])
print(*session.get_providers(), *ort.get_available_providers(), *ov.Core().available_devices)
print(inferq.devices()["cuda"])
print(open("/proc/self/maps").read())
"""
    chosen, reason, maps = run(programs / "python", "-c", program).split("\n", 2)
    assert chosen == "CPUExecutionProvider CPUExecutionProvider CPU"
    assert "NVIDIA's driver is not installed" in reason
    assert "libinferq-python" in maps
    assert not re.findall(r"/lib(?:inferq-cuda|cuda|cublas|cudnn|nv).*", maps)
    assert "NVIDIA's driver is not installed" in run(programs / "inferq", "devices")


def test_a_package_has_the_cuda_module_if_the_release_build_found_a_toolkit(root, programs):
    if not (root / "build/release" / CUDA_MODULE).exists():
        pytest.skip("this machine has no CUDA toolkit of its own")
    assert list(programs.parent.glob(f"lib/*/site-packages/inferq/{CUDA_MODULE}"))


def test_the_command_is_native_and_runs_the_demo(programs, run):
    assert (programs / "inferq").read_bytes().startswith(b"\x7fELF")
    assert "of 360 correct" in run("inferq", "demo", PATH=programs)


def test_the_module_runs_the_command(programs, run):
    assert "of 360 correct" in run(programs / "python", "-m", "inferq", "demo", PATH="")


def test_the_variable_alone_turns_the_redirect_on(programs, run):
    loaded = (
        "import sys; print(*[name for name in sys.modules if 'inferq' in name or 'numpy' in name])"
    )
    assert run(programs / "python", "-c", loaded, INFERQ_REDIRECT="") == "\n"
    assert run(programs / "python", "-c", loaded, INFERQ_REDIRECT=1) == "_inferq_redirect\n"
    names = "import onnxruntime, openvino; print(onnxruntime.__name__, openvino.__name__)"
    output = run(programs / "python", "-c", names, INFERQ_REDIRECT=1)
    assert output == "inferq.onnxruntime inferq.openvino\n"


def test_the_helper_is_found_without_a_path(root, programs, run):
    model = root / "demo/digits.onnx"
    report = run(programs / "inferq", "check", model, "--device", ISOLATED, PATH="")
    assert "The model runs." in report
    load = f"import inferq; print(inferq.load({str(model)!r}, {ISOLATED!r}).outputs[0].name)"
    assert run(programs / "python", "-c", load, PATH="") == "probabilities\n"


def test_a_hub_model_answers_questions(root, programs, run, tmp_path):
    answers = {
        "What should I feed my kitten?": "Young cats need small meals of meat.",
        "Why won't my car start?": "A flat battery cannot turn the engine over.",
        "When is it high tide?": "The moon lifts the sea twice a day.",
    }
    (tmp_path / "facts.md").write_text("\n\n".join(sorted(answers.values())))
    output = run(programs / "python", root / "examples/semantic_search.py", tmp_path, *answers)
    assert output.splitlines()[1::3] == list(answers.values())


@pytest.mark.parametrize("option", ["--prefix", "--target"])
def test_the_command_finds_the_engine_outside_an_environment(wheel, run, tmp_path, option):
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--ignore-installed"]
    run(*pip, option, tmp_path, wheel)
    (command,) = tmp_path.rglob("bin/inferq")
    assert run(command, "--version") == f"inferq {wheel.name.split('-')[1]}\n"
