"""Tries the seeds from the first argument up to the second, and reports in lines of JSON.

A line is printed before each stage, so that whoever reads them knows whose crash ended the process.
"""

import json
import signal
import sys

import numpy as np

from .bounded import open_session
from .compare import explain, find_fault
from .generate import generate

# A graph takes a fraction of a second, so one that takes this long hangs.
MOST_SECONDS = 300
# An element counts as tightly bounded within this share of its tensor's mean magnitude.
TIGHT = 1e-3


def report(seed, stage, **facts):
    print(json.dumps({"seed": seed, "stage": stage, **facts}), flush=True)


def peer_runs(model, feeds, outputs):
    """Whether ONNX Runtime runs the graph whole, to results of the shapes that its nodes gave."""
    try:
        session = open_session(model)
        results = [session.run(None, feed) for feed in feeds]
    except Exception:  # Its errors have no narrower class in common.
        return False
    shapes = [[y.runs[run].value.shape for y in outputs] for run in range(len(feeds))]
    return shapes == [[array.shape for array in arrays] for arrays in results]


def tightness(outputs):
    """The shares of a result's elements that must be exact, and that are tightly bounded."""
    runs = [run for y in outputs for run in y.runs if run.value.size]
    return [
        ((run.radius == 0).mean(), (run.radius <= TIGHT * run.size.mean()).mean()) for run in runs
    ]


def try_seed(seed):
    signal.alarm(MOST_SECONDS)
    report(seed, "peer")
    graph, outputs, idioms = generate(seed)
    model, feeds = graph.model(outputs)
    if not peer_runs(model, feeds, outputs):
        return
    report(seed, "inferq")
    kinds = set()
    fault = find_fault(model, feeds, outputs, kinds)
    fault = fault and explain(graph, outputs, fault)
    report(seed, "done", fault=fault, idioms=idioms, kinds=sorted(kinds), shares=tightness(outputs))


np.seterr(all="ignore")
for seed in range(int(sys.argv[1]), int(sys.argv[2])):
    try_seed(seed)
