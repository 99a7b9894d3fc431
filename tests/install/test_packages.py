"""The sdist and the wheel, and installing from a Git repository."""

import re
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

MOST_WHEEL_BYTES = 5_000_000
PART_OF_GLIBC = re.compile(r"lib(c|m|dl|rt|pthread)\.so\.\d|ld-linux.*")
ISOLATED = "cpu(isolate=1)"


@pytest.fixture(scope="module")
def wheel(root):
    (path,) = root.glob("dist/*.whl")
    return path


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


def test_the_wheel_needs_only_glibc(wheel, run, tmp_path):
    """Stricter than auditwheel, whose policies let a wheel rely on the system's expat."""
    assert "manylinux" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    binaries = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
    names = {path.name.partition(".")[0] for path in binaries}
    assert names == {"inferq", "inferq-helper", "libinferq-python", "_core"}
    needed = set(re.findall(r"\(NEEDED\).*\[(.*)\]", run("readelf", "--dynamic", *binaries)))
    assert {name for name in needed if not PART_OF_GLIBC.fullmatch(name)} == {"libinferq-python.so"}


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
