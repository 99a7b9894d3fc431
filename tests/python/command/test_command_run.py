"""`inferq run`, on single files and on folders."""

import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node

from command_support import (
    COMMAND,
    DIGITS,
    IMAGES,
    command,
    on_terminal,
    read_rest,
    save_identity,
    save_model,
    save_pair,
)
from support import assert_same, run_onnxruntime

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def save_folder(folder, arrays):
    Path(folder).mkdir(parents=True)
    for name, array in arrays.items():
        np.save(f"{folder}/{name}.npy", array)


def load_folder(folder):
    """Fails on any file that is not a whole array."""
    return {path.stem: np.load(path).tolist() for path in Path(folder).iterdir()}


def save_two_sizes():
    """Its second output has 1,000 elements for each of its input."""
    nodes = [
        make_node("Neg", ["x"], ["small"]),
        make_node("Concat", ["x"] * 1000, ["large"], axis=0),
    ]
    return save_model(nodes, {"x": np.float32([1])}, ["small", "large"], shapes={"x": ("n",)})


@pytest.mark.parametrize("prefix", ["", "image="])
def test_run_agrees_with_onnxruntime(prefix):
    command("run", DIGITS, f"{prefix}{IMAGES}", "-o", "out")
    expected = run_onnxruntime(DIGITS, {"image": np.load(IMAGES)})
    assert_same([np.load("out/probabilities.npy")], expected)


@pytest.mark.parametrize(
    ("array", "shown"),
    [
        (np.float16([-1.5, 2**-24, np.inf]), "f16 [3]  -1.5 5.96046e-08 inf"),
        (np.float32([0.25]), "f32 [1]  0.25"),
        (np.int16([-7, 3]), "i16 [2]  -7 3"),
        (np.arange(245, 256, dtype=np.uint8), "253 254 ..."),
    ],
)
def test_run_shows_the_first_values(array, shown):
    np.save("x.npy", array)
    assert command("run", save_identity(array), "x.npy").endswith(f"{shown}\n")


def test_outputs_stay_in_their_folder_and_apart():
    np.save("x.npy", np.float32([1]))
    model = save_identity(np.float32([1]), ["../a", "a/b", "a:b", "a_b", "n" * 300, "A_b"])
    command("run", model, "x.npy", "--output=out")
    expected = [
        "_._a@0.npy",
        "a_b@1.npy",
        "a_b@2.npy",
        "a_b.npy",
        "n" * 200 + "@4.npy",
        "A_b@5.npy",
    ]
    assert sorted(os.listdir("out")) == sorted(expected)


def test_an_input_may_be_a_pipe_or_have_an_equals_sign_in_its_path():
    save_folder("seed=1", {"x": np.float32([3])})
    model = save_identity(np.float32([1]))
    assert command("run", model, "seed=1/x.npy") == "y  f32 [1]  3\n"
    content = Path("seed=1/x.npy").read_bytes()
    assert (
        subprocess.check_output([COMMAND, "run", model, "-"], input=content) == b"y  f32 [1]  3\n"
    )


def test_a_folder_agrees_with_onnxruntime():
    images = np.load(IMAGES)
    save_folder("in", dict(enumerate(images[:, None])))
    Path("in/notes.txt").touch()
    Path("in/._0.npy").touch()
    printed = command("run", DIGITS, "in", "-o", "new/out")
    assert "360 of 360" in printed
    assert "ignored     1," in printed
    found = np.concatenate([np.load(f"new/out/probabilities/{i}.npy") for i in range(360)])
    assert_same([found], run_onnxruntime(DIGITS, {"image": images}))


def test_files_are_shown_in_order_and_their_names_stay_text():
    save_folder("in", {name: np.int8([i]) for i, name in enumerate(["a9", "a10", "b\x1b\udc9b"])})
    assert command("run", save_identity(np.int8([0])), "in/").splitlines() == [
        "a9.npy  y  i8 [1]  0",
        "a10.npy  y  i8 [1]  1",
        "b??.npy  y  i8 [1]  2",
    ]


def test_bad_files_do_not_lose_the_rest():
    nodes = [make_node("Gather", ["x", "x"], ["y"])]
    model = save_model(nodes, {"x": np.int64([0, 0])}, ["y"])
    good = {"a": np.int64([1, 0]), "z": np.int64([1, 1])}
    save_folder("in", good | {"index": np.int64([0, 9]), "shape": np.int64([0]), "type": [0.5, 1]})
    Path("in/empty.npy").touch()
    Path("in/folder.npy").mkdir()
    Path("in/link.npy").symlink_to("gone")
    os.mkfifo("in/pipe.npy")
    *reports, summary = command("run", model, "in", "-o", "out", status=1).splitlines()
    names = ["empty", "folder", "index", "link", "pipe", "shape", "type"]
    assert sorted(line.split(": ")[1] for line in reports) == [f"in/{name}.npy" for name in names]
    assert summary == "inferq: 7 of 9 failed"
    assert load_folder("out/y") == {"a": [0, 1], "z": [1, 1]}


def test_several_inputs_are_paired_by_name():
    save_folder("ids", {"a": [[2]], "b": [[3]], "d": [[4]]})
    save_folder("masks", {"a": [[5]], "c": [[6]], "d": [[7]]})
    printed = command("run", save_pair(), "mask=masks", "ids=ids", "-o", "out", status=1)
    assert 'ids/b.npy: input "mask" has no file of that name' in printed
    assert 'masks/c.npy: input "ids" has no file of that name' in printed
    assert load_folder("out/y") == {"a": [[10]], "d": [[28]]}


def test_a_lone_file_serves_every_sample():
    save_folder("ids", {"a": [[2]], "b": [[3]]})
    np.save("mask.npy", [[10]])
    command("run", save_pair(), "ids=ids/a.npy", "ids=ids/b.npy", "mask=mask.npy", "-o", "out")
    assert load_folder("out/y") == {"a": [[20]], "b": [[30]]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("y -o .", "would replace it"),
        ("y -o new/..", "would replace it"),
        ("links -o .", "would replace it"),
        ("y.npy -o .", "would replace it"),
        ("y links -o out", "have the same name"),
        ("y -o joined", "are one folder"),
        ("joined -o out", "no .npy files"),
    ],
)
def test_nothing_is_overwritten(arguments, message):
    nodes = [make_node("Neg", ["x"], [name]) for name in "yz"]
    model = save_model(nodes, {"x": np.int64([0])}, ["y", "z"])
    save_folder("y", {"a": [1], "b": [2]})
    np.save("y.npy", [3])
    Path("joined/y").mkdir(parents=True)
    if "links" in arguments:
        Path("links").mkdir()
        Path("links/b.npy").symlink_to("../y/b.npy")
    if "-o joined" in arguments:
        Path("joined/z").symlink_to("y")
    assert message in command("run", model, *arguments.split(), status=1)
    assert load_folder("y") == {"a": [1], "b": [2]}
    assert np.load("y.npy") == [3]


def test_a_failed_write_leaves_whole_samples_and_can_be_resumed():
    def limit_files():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    save_folder("in", {"a": np.float32([1]), "b": np.float32([2] * 9), "c": np.float32([3])})
    arguments = ("run", save_two_sizes(), "in", "-o", "out")
    printed = command(*arguments, status=1, preexec_fn=limit_files)
    assert "out/large/b.npy: cannot write the file: File too large" in printed
    assert "2 of 3 left" in printed
    assert load_folder("out/small") == {"a": [-1]}
    assert list(load_folder("out/large")) == ["a"]
    assert "skipped     1," in command(*arguments, "--resume")
    assert load_folder("out/small") == {"a": [-1], "b": [-2] * 9, "c": [-3]}


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_whole_results(ending):
    # The loop takes as many turns as the file says, so the last file never ends.
    flag = helper.make_tensor_value_info("go", TensorProto.BOOL, [])
    turn, last = (helper.make_tensor_value_info(n, TensorProto.INT64, []) for n in ("i", "last"))
    kept = helper.make_tensor_value_info("kept", TensorProto.INT64, [])
    body = helper.make_graph(
        [make_node("Neg", ["i"], ["last"])], "body", [turn, flag, kept], [flag, last]
    )
    model = save_model(
        [make_node("Loop", ["x", "", "x"], ["y"], body=body)], {"x": np.array(1)}, ["y"]
    )
    save_folder("in", {"a": 3, "b": 2**62})
    with on_terminal("run", model, "in", "-o", "out") as (process, screen, shown):
        while "1 of 2" not in shown:
            shown += os.read(screen, 1000).decode()
        process.send_signal(ending)
        assert "\r\x1b[Kinferq: stopped with 1 of 2 left" in read_rest(screen)
        assert process.wait() == -ending
    assert load_folder("out/y") == {"a": -2}


def test_outputs_far_larger_than_their_inputs_fit_in_a_small_memory():
    save_folder("in", dict.fromkeys(range(40), np.ones(1000, np.float32)))
    printed = command("run", save_two_sizes(), "in", env={"INFERQ_MEMORY_LIMIT": str(20 << 20)})
    assert printed.count("large  f32 [1000000]") == 40
