"""`inferq bench`, with its own options and with benchmark_app's."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node

from command_support import (
    BRIEFLY,
    DIGITS,
    IMAGES,
    command,
    on_terminal,
    read_rest,
    save_model,
    save_pair,
)

pytestmark = pytest.mark.usefixtures("in_empty_folder")


def trials(*arguments):
    return json.loads(command("bench", DIGITS, "--json", *arguments))["trials"]


@pytest.mark.parametrize("options", [[], ["--sync"], ["--depth", "3", "--share-inputs"]])
def test_bench(options):
    printed = command("bench", DIGITS, *BRIEFLY, "--threads", "1", *options)
    assert "image  u8 [1,1,8,8]" in printed
    assert float(re.search(r"([\d.]+) requests/s", printed)[1]) > 0
    assert ("queued" in printed) == ("--sync" not in options)
    assert ("3 in flight" in printed) or "--depth" not in options
    units = {"us": 1e-6, "ms": 1e-3, "s": 1}
    line = re.search("latency.*", printed)[0]
    times = [float(size) * units[unit] for size, unit in re.findall(r"([\d.]+) (.?s)\b", line)]
    assert len(times) == 4
    assert times == sorted(times)
    assert "a pool of 1" in printed
    rows = re.findall(r"s +(\d+)( +#+)?$", printed, re.MULTILINE)
    assert sum(int(count) for count, _ in rows) == int(re.search(r"\((\d+) in", printed)[1])
    assert all(bool(bar) == (count != "0") for count, bar in rows)


def test_shapes_take_turns_and_reach_other_inputs_by_name():
    printed = command("bench", save_pair(), *BRIEFLY, "--shape", "ids=1,8", "--shape=ids=[2,5]")
    assert "ids  i64 [1,8],  mask  i64 [1,8]" in printed
    assert "ids  i64 [2,5],  mask  i64 [2,5]" in printed


@pytest.mark.parametrize("shape", ["2,5", "2x5", "(2, 5)", "[2,5]"])
def test_a_shape_without_a_name_goes_to_every_input_that_it_fits(shape):
    assert "ids  i64 [2,5],  mask  i64 [2,5]\n" in command("check", save_pair(), "--shape", shape)


def test_a_guessed_size_is_pointed_out():
    assert "open sizes are 1" in command("bench", save_pair(), *BRIEFLY)
    assert "open sizes" not in command("bench", DIGITS, *BRIEFLY)


def test_a_folder_gives_inputs_in_turn():
    Path("in").mkdir()
    for i, batch in enumerate([2, 3, 2]):
        np.save(f"in/{i}.npy", np.load(IMAGES)[:batch])
    printed = command("bench", DIGITS, "in", *BRIEFLY)
    assert re.findall(r"image  u8 \[(\d)", printed) == ["2", "3"]


def test_json_keeps_names_as_text():
    name = 'a"\\\n\x9bé\U0001f600'
    model = save_model([make_node("Neg", [name], ["y"])], {name: np.float32([1, 2])}, ["y"])
    odd_path = b"\xff\xc0\xaf\xed\xa0\x80\xe2\x82.onnx"
    os.rename(model, odd_path)
    report = json.loads(command("bench", odd_path, "--json", "--count", "50"))
    assert report["model"] == "\ufffd" * 8 + ".onnx"
    assert report["inputs"] == [[{"name": name, "type": "f32", "shape": [2]}]]
    (trial,) = report["trials"]
    assert trial["count"] == 50 == sum(row["count"] for row in trial["histogram"])
    assert trial["throughput"] == pytest.approx(50 / trial["seconds"])
    mean, *ranks = trial["latency"].values()
    assert ranks == sorted(ranks)
    assert ranks[0] <= mean <= ranks[-1] <= trial["seconds"] * 1.01


def test_sweeps():
    depths = [trial["depth"] for trial in trials("--sweep", "--threads", "1", "--count", "9")]
    assert depths == [1, 2, 4, 8, 16]
    printed = command("bench", DIGITS, "--depth", "5,3", "--count", "9")
    assert re.findall(r"^ +(\d+) +[\d.]+ ", printed, re.MULTILINE) == ["5", "3"]


def test_a_rate_is_never_exceeded():
    slow, quick = trials("--rate", "100,400", "--seconds", "0.125")
    assert (slow["count"], quick["count"]) == (13, 50)
    assert slow["throughput"] <= 100
    assert quick["throughput"] <= 400


@pytest.mark.parametrize("mode", ["--sync", "--depth=1"])
def test_latency_counts_from_the_planned_time(mode):
    """All the requests are due at once, so each one's latency is the time since the start."""
    (trial,) = trials("--rate", "1e9", "--count", "1000", mode)
    assert trial["overloaded"]
    assert trial["latency"]["p50"] > 490 * trial["running"]["min"]


def test_a_hopeless_rate_is_given_up_and_reported():
    (trial,) = trials("--rate", "1e9", "--seconds", "0.0625")
    assert trial["unsent"] > 0
    assert trial["count"] + trial["unsent"] == 62_500_000


def test_progress_is_shown_on_a_terminal_and_cleared():
    with on_terminal("bench", DIGITS, "--json", "--rate=100", "--seconds=1") as started:
        process, screen, shown = started
        assert re.match(r"\r\[#* *\] +\d+%  \d+ requests", shown)
        assert (shown + read_rest(screen)).endswith("\r\x1b[K")
        assert json.load(process.stdout)["trials"][0]["count"] == 100


# ---- benchmark_app's flags ----


def figure(label, printed):
    return float(re.search(rf"{label} +([\d.]+)", printed)[1])


def outline(printed):
    """The lines that scripts parse, without their times and rates."""
    lines = (
        re.findall(r"\[Step \d+/11\]|.* took .*", printed)
        + printed.split("report\n")[-1].splitlines()
    )
    return [re.sub(r"\d+\.\d\d( [mu]s)?", "#", line) for line in lines]


@pytest.mark.parametrize(
    "flags",
    [
        "-b 2 -niter 9 -nireq 4",
        "-shape image[3,1,8,8] -hint latency -niter 5 -no_warmup",
        "-data_shape [1,1,8,8][3,1,8,8] -nireq 2 -niter 7 -pcseq -latency_percentile 90",
    ],
)
def test_the_report_is_that_of_benchmark_app(flags):
    arguments = ["-m", DIGITS, *flags.split()]
    # With CI set, OpenVINO sends no telemetry.
    environment = {"CI": "true", "HOME": os.getcwd()}
    theirs = subprocess.check_output(
        [Path(sys.executable).with_name("benchmark_app"), *arguments], env=environment, text=True
    )
    ours = command("bench", *arguments)
    assert outline(ours) == outline(theirs)
    # Both count the same frames, as far as two decimals can tell.
    bounds = [
        [(figure("Throughput:", text) + e) * (figure("Duration:", text) + e) for e in (-0.01, 0.01)]
        for text in (ours, theirs)
    ]
    assert max(low for low, _ in bounds) <= min(high for _, high in bounds)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-d CPU -hint none -nstreams 3 -nthreads 1 -pin YES", "3 inference requests"),
        ("-hint none -nthreads 1", "NUM_THREADS: 1"),
        ("-hint latency -api async", "asynchronously, 1 inference"),
        ("-api sync -nireq 4", "Count:            5 iterations"),
        ("-infer_precision CPU:bf16", "HINT: bf16"),
        ("-b 3", "mask  i64 [3,1]"),
        ("-b 3 -layout ids[C,N],mask[CN]", "mask  i64 [1,3]"),
        ("-b 3 -d reference", "mask  i64 [3,1]"),
        ("-shape ids[1,?],mask[1,2..9] -data_shape ids[1,4],mask[1,4]", "mask  i64 [1,length]"),
        ("-ip i32", "ids  i32 [1,1],  mask  i32 [1,1]"),
        ("-op FP16", "y  f16"),
        ("-ip u8 -iop mask:f32,y:i32", "ids  u8 [1,1],  mask  f32 [1,1]"),
        ("-i ids:a.npy,b.npy mask:a.npy,b.npy", "ids  i64 [1,3],  mask  i64 [1,3]"),
        ("-inference_only", "inference only mode"),
        ("-shape [1,2] -inference_only false", "full mode"),
        ("-pcsort sort", "Total time:"),
        ("-niter 0", "Dumping statistics report (skipped)"),
    ],
)
def test_benchmark_apps_flags(flags, expected):
    np.save("a.npy", [[1, 2]])
    np.save("b.npy", [[1, 2, 3]])
    assert expected in command("bench", "-m", save_pair(), "-niter", "5", *flags.split())


def test_the_frame_rate_counts_the_batch():
    flags = ("-b", "4", "-max_irate", "400", "-t", "0.125", "-nireq", "1")
    printed = command("bench", "-m", DIGITS, *flags)
    assert figure("Count:", printed) == 13
    assert figure("Throughput:", printed) <= 400
