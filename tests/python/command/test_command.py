"""The inferq command, and through it the .npy reader and writer."""

import io
import re
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node

import inferq
from command_support import (
    BRIEFLY,
    DIGITS,
    IMAGES,
    ROOT,
    command,
    save_identity,
    save_model,
    save_pair,
)
from support import run_onnxruntime

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def test_help_and_version():
    assert command("--version") == f"inferq {inferq.__version__}\n"
    assert "inferq profile MODEL" in command("--help")
    assert command(status=2) == command("help") == command("-h")
    assert command("bench", "model.onnx", "--help") == command("help", "bench")
    assert "--resume" in command("run", "-h")
    assert "--resume" not in command("bench", "-h")


def test_the_manual_and_the_help_have_the_same_options():
    manual = (ROOT / "docs/command.md").read_text()
    helps = command("run", "--help") + command("bench", "--help")
    option = r"(?<![\w-])--?[a-z][a-z_-]*"
    assert set(re.findall(option, helps)) <= set(re.findall(option, manual))


def test_the_demo_agrees_with_onnxruntime():
    (probabilities,) = run_onnxruntime(DIGITS, {"image": np.load(IMAGES)})
    answers, labels = probabilities.argmax(1), np.load(ROOT / "demo/labels.npy")
    printed = command("demo")
    assert re.findall(r"read (\d)", printed) == [str(digit) for digit in answers[:5]]
    assert f"{(answers == labels).sum()} of {len(labels)} correct" in printed
    assert (answers == labels).mean() > 0.95
    assert "requests/s" in printed


def test_info():
    printed = command("info", DIGITS)
    assert "image  u8 [batch,1,8,8]" in printed
    assert "probabilities  f32 [batch,10]" in printed
    assert "Conv x 2" in printed
    assert "onnx.producer_name = pytorch" in printed


def test_check_names_all_that_is_missing():
    nodes = [make_node("Fold", ["x"], ["y"]), make_node("Bend", ["y"], ["z"], domain="my.own")]
    model = save_model(nodes, {"x": np.float32([1])}, ["z"])
    assert "not supported: Fold, my.own.Bend" in command("check", model, status=1)


def test_check_tries_a_run():
    nodes = [make_node("MaxPool", ["x"], ["y"], kernel_shape=[3])]
    model = save_model(nodes, {"x": np.float32([[[1]]])}, ["y"], shapes={"x": (1, 1, "length")})
    assert "loads, but fails on these inputs" in command("check", model, status=1)
    shown = command("check", model, "--shape", "1,1,5")
    assert shown.endswith("y  f32 [1,1,3]\nThe model runs.\n")


def test_a_models_names_cannot_control_the_terminal():
    model = save_identity(np.float32([1]), ["a\x1b[2J\x9b\né\u202e"])
    assert "a?[2J??é?  f32 [1]" in command("info", model)


def test_profile_shares_add_up():
    printed = command("profile", DIGITS, IMAGES, *BRIEFLY)
    _, steps, kinds = printed.split("\n\n")
    assert "Conv" in steps
    for table, total in (steps, 100), (kinds, 200):
        shares = [float(share) for share in re.findall(r"s +([\d.]+)%", table)]
        assert sum(shares) == pytest.approx(total, abs=1)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("bnech", 2, 'the closest is "bench"'),
        ("model.onnx", 2, 'as in "inferq info model.onnx"'),
        ("run model.onnx --ouput x", 2, 'the closest is --output; see "inferq run --help"'),
        ("run model.onnx -o --resume", 2, "-o needs a value"),
        ("run model.onnx ids= mask=x.npy", 2, 'the path in "ids=" is empty'),
        ("run model.onnx --resume", 2, "needs -o"),
        ("info -- --help", 1, "--help: cannot open the file"),
        ("bench model.onnx --depth 1,,2", 2, "a whole number"),
        ("bench model.onnx --depth -1", 2, "a whole number"),
        ("bench model.onnx --rate 0", 2, "a positive number"),
        ("bench model.onnx --rate 1,2 --sweep", 2, "not both"),
        ("bench model.onnx --shape 1,2,3", 1, "fits no input"),
        ("bench model.onnx --shape 1,1,1,1,1,1,1,1,1", 2, "up to 8 sizes"),
        ("bench model.onnx -nireq 2", 2, "need -m"),
        ("bench -m model.onnx --json", 2, "without -m"),
        ("bench -m model.onnx -hint fast", 2, "latency|throughput"),
        ("bench -m model.onnx -data_shape ids[1,?]", 2, "fixed sizes"),
        ("bench -m model.onnx -shape ids[1,2", 2, "NAME[...]"),
        ("bench -m model.onnx -layout [CL] -b 2", 2, "no batch axis"),
        ("bench -m model.onnx -iop z:f32", 1, 'no input or output "z"'),
        ("bench -m model.onnx -ip f7", 2, "a type such as"),
        ("bench -m model.onnx -report_type no_counters", 2, "use --json"),
        ("serve", 2, '"serve" is not a command'),
        ("info", 2, "needs the path of a model"),
        ("info model.onnx more", 2, "one argument too many"),
        ("run model.onnx --depth 2", 2, 'no option "--depth"'),
        ("run model.onnx ids=x.npy", 2, 'input "mask" needs a file'),
        ("run model.onnx x.npy", 2, "has 2 inputs (ids, mask)"),
        ("bench model.onnx --depth", 2, "--depth needs a value"),
        ("bench model.onnx --depth 0", 2, "a whole number"),
        ("bench model.onnx --sync=1", 2, "takes no value"),
        ("bench model.onnx --sync --depth 2", 2, "takes no --depth"),
        ("bench model.onnx --seconds nan", 2, "a positive number"),
        ("bench model.onnx --precision f64", 2, "f32, i16, bf16, tf32 or f16"),
        ("bench model.onnx --kv-cache u4", 2, "f32, f16 or u8"),
        ("bench model.onnx --activation-group -1", 2, "--activation-group takes"),
        ("bench model.onnx --shape ids=1,-2", 2, "--shape takes"),
        ("bench model.onnx --shape id=1,2", 1, 'no input "id"; its inputs are: ids, mask'),
        ("bench model.onnx --shape ids=4", 1, 'input "ids"'),
        ("bench model.onnx --shape ids=1,2 --shape mask=1,3", 1, "cannot be broadcast"),
        ("info gone.onnx", 1, "gone.onnx: cannot open the file"),
        ("info ftp://owner/model.onnx", 1, "this is an address, not a file"),
        ("info hf://a/b/onnx/m.onnx", 1, "hf download a/b --include 'onnx/m.onnx*' --local-dir"),
        (
            "bench -m hf://spaces/a/b@refs/pr/7/m.xml",
            1,
            "space --revision refs/pr/7 --include 'm.*'",
        ),
        ("check hf://owner/repository", 1, "an address names a file"),
        ("check model.onnx --device CUDA(library=/No/such.so)", 1, "/No/such.so: cannot open"),
        ("check model.onnx --device cuda(library=/no/such.so)", 1, "-DINFERQ_CUDA=ON"),
        ("info x.npy", 1, "x.npy: this is a NumPy array"),
        ("run model.onnx ids=x.npy mask=gone.npy", 1, "gone.npy: cannot open the file"),
        ("run model.onnx ids=x.npy mask=x.npy -o model.onnx", 1, "a file has that name"),
    ],
)
def test_errors(arguments, status, message):
    save_pair()
    np.save("x.npy", np.int64([[1, 2]]))
    assert message in command(*arguments.split(), status=status)


# ---- .npy files ----


def npy_bytes(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


BLOCK = np.arange(-3, 21).reshape(2, 3, 4)


@pytest.mark.parametrize(
    ("array", "version"),
    [
        *[
            (BLOCK.astype(code), None)
            for code in ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]
        ],
        *[(BLOCK.astype(code), None) for code in (">f2", ">f4", ">i8")],
        *[(np.asfortranarray(BLOCK.astype(code)), None) for code in ("<f4", ">i2")],
        (np.arange(7 * 11 * 130.0).reshape(130, 11, 7).T, None),
        *[(np.ones(shape), None) for shape in [(), (5,), (0, 3), (1,) * 8]],
        (BLOCK, (2, 0)),
        (BLOCK, (3, 0)),
    ],
)
def test_npy_round_trip(array, version):
    Path("x.npy").write_bytes(npy_bytes(array, version))
    command("run", save_identity(array), "x.npy", "-o", ".")
    expected = array.astype(array.dtype.newbyteorder("="))
    np.testing.assert_array_equal(np.load("y.npy"), expected, strict=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a .npy file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"PK\3\4" + bytes(30), "numpy.savez"),
        (npy_bytes(BLOCK) * 2, "several arrays"),
        (npy_bytes(BLOCK).replace(b"\n", b"\r\n"), "copied as text"),
        (npy_bytes(BLOCK.T)[:-9], "183 bytes of data"),
        (npy_bytes(BLOCK)[:9], "header is truncated"),
        (npy_bytes(BLOCK)[:100], "header is truncated"),
        (npy_bytes(BLOCK)[:-1], "191 bytes of data but i64 [2,3,4] needs 192"),
        (npy_bytes(BLOCK).replace(b"PY\1", b"PY\4"), "version 4"),
        (npy_bytes(BLOCK).replace(b"(2,", b"(-2"), "damaged"),
        (npy_bytes(BLOCK).replace(b"4), }" + b" " * 25, b"9" * 27 + b")} "), "past the limit"),
        (npy_bytes(np.ones((1,) * 9)), "9 axes"),
        (npy_bytes(np.complex128([1])), 'type "c16"'),
        (npy_bytes(np.array([None])), 'type "O"'),
        (npy_bytes(np.zeros(1, [("shape", "f4")])), "structured"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_npy_files(content, message):
    Path("x.npy").write_bytes(content)
    printed = command("run", save_identity(BLOCK), "x.npy", status=1)
    assert printed.startswith("inferq: x.npy: ")
    assert message in printed
