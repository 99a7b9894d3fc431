"""Whole random graphs with untypical data, against ONNX Runtime. See the package random_graphs.

INFERQ_TRIALS multiplies the number of graphs. INFERQ_SEED is the first seed, and with no
INFERQ_TRIALS the only one.
"""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from .random_graphs.catalogue import IDIOMS
from .random_graphs.compare import departure
from .random_graphs.generate import generate

FIRST = int(os.environ.get("INFERQ_SEED", "0"))
IS_ALONE = "INFERQ_SEED" in os.environ and "INFERQ_TRIALS" not in os.environ
COUNT = 1 if IS_ALONE else 1500 * int(os.environ.get("INFERQ_TRIALS", "1"))
MOST_SHOWN = 10
# Every instruction set has these steps.
KINDS = {
    *("attention", "batched matmul", "columns", "compressed matmul", "conv", "conv chain"),
    *("depthwise", "dynamic quantize", "group norm", "integer product", "layer norm"),
    *("line winograd", "map", "matmul", "pad", "pool", "recurrence", "reduce", "resize", "sample"),
    *("scan", "scatter", "softmax", "thin conv", "top k", "transposed conv", "wide matmul"),
    "winograd",
}

many_graphs = pytest.mark.skipif(IS_ALONE, reason="it needs many graphs")


@pytest.fixture(scope="module")
def reports():
    """Each seed's last report. The seeds run in a child, since either engine might crash."""
    found, first = {}, FIRST
    while first < FIRST + COUNT:
        child = subprocess.run(
            [sys.executable, "-m", "random_graphs", str(first), str(FIRST + COUNT)],
            cwd=Path(__file__).parent,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            capture_output=True,
            text=True,
        )
        assert child.returncode <= 0, child.stderr  # Only a signal is an engine's doing.
        lines = [json.loads(line) for line in child.stdout.splitlines()]
        found.update((report["seed"], report) for report in lines)
        if child.returncode and lines[-1]["stage"] != "peer":
            lines[-1]["fault"] = f"inferq ends with signal {-child.returncode}\n{child.stderr}"
        first = lines[-1]["seed"] + 1
    return list(found.values())


@pytest.fixture(scope="module")
def finished(reports):
    return [report for report in reports if report["stage"] == "done"]


def test_results_are_within_their_bounds(reports):
    faults = [f"INFERQ_SEED={r['seed']}: {r['fault']}" for r in reports if r.get("fault")]
    if faults:
        summary = f"{len(faults)} of {len(reports)} graphs fail"
        pytest.fail("\n\n".join([summary, *faults[:MOST_SHOWN]]), pytrace=False)


def test_nearly_every_graph_runs(reports, finished):
    """The others are those that ONNX Runtime refuses, or crashes on."""
    assert len(reports) == COUNT
    assert len(finished) >= 0.98 * COUNT


@many_graphs
def test_every_idiom_and_kernel_takes_part(finished):
    idioms = Counter(name for report in finished for name in report["idioms"])
    assert [idiom.name for idiom in IDIOMS if not idioms[idiom.name]] == []
    assert KINDS - {kind for report in finished for kind in report["kinds"]} == set()


@many_graphs
def test_the_bounds_are_tight(finished):
    exact, tight = np.mean([shares for report in finished for shares in report["shares"]], axis=0)
    assert exact > 0.5
    assert tight > 0.85


@pytest.mark.parametrize("error", [1e-3, np.nan])
def test_a_small_error_is_noticed(error):
    with np.errstate(all="ignore"):
        runs = [run for seed in range(30) for y in generate(seed)[1] for run in y.runs]
        runs = [run for run in runs if run.value.dtype == np.float32 and run.size.any()]
        assert not any(departure(run.value, run) for run in runs)
        noticed = [departure(run.value * np.float32(1 + error), run) is not None for run in runs]
    assert len(noticed) > 40
    assert np.mean(noticed) > 0.85
