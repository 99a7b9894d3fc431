"""What `cmake --install` gives, after the prefix has been moved."""

import re
import shlex
from pathlib import Path

import pytest

FIRST_ANSWER = "image 0 is class 6\n"


@pytest.fixture(scope="module")
def prefix(root, run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    run("cmake", "--install", root / "build/release", "--prefix", folder / "first", "--strip")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def libraries(prefix):
    (library,) = prefix.rglob("libinferq.a")
    return library.parent


@pytest.fixture
def symbols(run):
    def symbols(*arguments):
        lines = run("nm", "--extern-only", "--defined-only", *arguments)
        # Those of kind A only name a symbol version.
        return set(re.findall(r"^\w+ [^A] (\w+)", lines, re.MULTILINE))

    return symbols


@pytest.fixture
def classify(root, run):
    return lambda program, **variables: run(
        program, root / "demo/digits.onnx", root / "demo/images.npy", **variables
    )


def test_both_libraries_export_the_headers_functions_and_nothing_else(prefix, libraries, symbols):
    header = (prefix / "include/inferq.h").read_text()
    declared = set(re.findall(r"^IQ_API [^(]*?(\w+)\(", header, re.MULTILINE))
    assert "iq_model_load" in declared
    assert symbols("--dynamic", libraries / "libinferq.so") == declared
    assert symbols(libraries / "libinferq.a") == declared


def test_the_stand_in_exports_nothing_of_the_engine(libraries, symbols):
    exported = symbols("--dynamic", libraries / "inferq/libonnxruntime.so")
    assert "OrtGetApiBase" in exported
    assert all(name.startswith("Ort") for name in exported), exported


def test_the_stand_in_has_the_helper_beside_it(prefix, libraries):
    assert (libraries / "inferq/inferq-helper").samefile(prefix / "bin/inferq-helper")


@pytest.mark.parametrize(("language", "standard"), [("c", "c99"), ("c++", "c++11")])
def test_the_header_stands_alone(prefix, run, language, standard):
    flags = [f"-std={standard}", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only"]
    run("cc", "-x", language, *flags, prefix / "include/inferq.h")


def test_the_command_runs_the_demo_and_finds_its_helper(root, prefix, run):
    assert "of 360 correct" in run(prefix / "bin/inferq", "demo")
    isolated = ["check", root / "demo/digits.onnx", "--device", "cpu(isolate=1)"]
    assert "The model runs." in run(prefix / "bin/inferq", *isolated, PATH="")


@pytest.mark.parametrize("is_static", [False, True], ids=["shared", "static"])
def test_a_program_builds_through_pkg_config(root, libraries, run, classify, tmp_path, is_static):
    query = ["pkg-config", "--cflags", "--libs", *["--static"] * is_static, "inferq"]
    flags = shlex.split(run(*query, PKG_CONFIG_PATH=libraries / "pkgconfig"))
    program = tmp_path / "queue"
    run("cc", root / "examples/queue.c", "-o", program, *["-static"] * is_static, *flags)
    assert ("libinferq.so" in run("readelf", "--dynamic", program)) != is_static
    assert classify(program, LD_LIBRARY_PATH=libraries).startswith(FIRST_ANSWER)


@pytest.mark.parametrize("is_static", [False, True], ids=["shared", "static"])
def test_a_program_builds_through_cmake(prefix, run, classify, tmp_path, is_static):
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DSTATIC={is_static}"]
    run("cmake", "-S", Path(__file__).parent / "consumer", "-B", tmp_path, *options)
    run("cmake", "--build", tmp_path)
    assert ("libinferq.so" in run("readelf", "--dynamic", tmp_path / "queue")) != is_static
    assert classify(tmp_path / "queue").startswith(FIRST_ANSWER)
