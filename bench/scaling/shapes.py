"""Whether changing shapes costs time or memory."""

import itertools
import math
from statistics import median
from time import perf_counter

import numpy as np

from bench import inputs, probes
from bench.inputs import Feed
from bench.models import model_path
from bench.probes import Subject
from bench.scaling.trial import Finding, Trial, ratio_at_most
from bench.setups import Setup
from bench.worker import Job, call_fresh

TARGET = 1.05
PADDING_TARGET = 1.1
PADDED_BATCHES = 2
LONGEST = 128
SHORTEST = 8
# The batch, row and key counts of cross-attention.onnx go up to these: 100,000 shapes.
LARGEST_SIZES = (10, 100, 100)
ATTENTION_WIDTH = 16
EARLY_SHAPES = 1000


def _lone(trial: Trial) -> Setup:
    return Setup(trial.queue_module, hint="LATENCY")


def first_and_repeat(subject: Subject) -> tuple[float, float]:
    """Returns the mean milliseconds of each feed's first run, and of the run after it.

    The first feed is left out, because loading has used it.
    """
    totals = [0.0, 0.0]
    for feed in subject.feeds[1:]:
        for visit in range(2):
            start = perf_counter()
            subject.driver.run(feed)
            totals[visit] += perf_counter() - start
    scale = 1e3 / (len(subject.feeds) - 1)
    return totals[0] * scale, totals[1] * scale


def new_length(trial: Trial) -> list[Finding]:
    lengths = np.random.default_rng(inputs.TIMING_SEED).permutation(np.arange(SHORTEST, LONGEST))
    job = Job(_lone(trial), model_path("minilm.onnx"), inputs.tokens([LONGEST, *lengths.tolist()]))
    rounds = [call_fresh(job, first_and_repeat) for _ in range(trial.method.rounds)]
    # Taken from one round, since the pairs within it cancel the machine's drift.
    first, repeat = sorted(rounds, key=lambda pair: pair[0] / pair[1])[len(rounds) // 2]
    return [ratio_at_most("minilm: a new length over its repeat", first, repeat, "ms", TARGET)]


def median_milliseconds(subject: Subject, seconds: float) -> float:
    return float(median(probes.latencies(subject, seconds).ravel())) * 1e3


def fixed_length(trial: Trial) -> list[Finding]:
    findings = []
    for length in (16, 128):
        files = ("minilm.onnx", f"minilm-fixed{length}.onnx")
        jobs = [Job(_lone(trial), model_path(file), inputs.tokens([length])) for file in files]
        dynamic, fixed = trial.warm(jobs, median_milliseconds)
        title = f"minilm: dynamic over fixed, length {length}"
        findings.append(ratio_at_most(title, dynamic, fixed, "ms", TARGET))
    return findings


def milliseconds_for_all(subject: Subject, seconds: float) -> float:
    return float(np.median(probes.latencies(subject, seconds), axis=0).sum()) * 1e3


def padding(trial: Trial) -> list[Finding]:
    batches = inputs.uneven_batches(PADDED_BATCHES, inputs.DISTILBERT_INPUTS)
    forms = ([*map(inputs.padded, batches)], [*itertools.chain(*batches)])
    findings = []
    for file in ("distilbert-sst2.onnx", "distilbert-sst2.xml"):
        jobs = [Job(_lone(trial), model_path(file), feeds) for feeds in forms]
        padded, alone = trial.warm(jobs, milliseconds_for_all)
        title = f"{file}: padded batches over their sequences alone"
        findings.append(ratio_at_most(title, padded, alone, "ms", PADDING_TARGET))
    return findings


def _attention_feed(batch: int, rows: int, length: int) -> Feed:
    return {
        "queries": np.ones((batch, rows, ATTENTION_WIDTH), dtype=np.float32),
        "keys": np.ones((batch, length, ATTENTION_WIDTH), dtype=np.float32),
    }


def early_and_late_megabytes(subject: Subject) -> tuple[float, float]:
    """Returns the resident memory after the largest shapes, and after all."""
    shapes = itertools.product(*(range(largest, 0, -1) for largest in LARGEST_SIZES))
    readings = []
    for part in (itertools.islice(shapes, EARLY_SHAPES), shapes):
        for sizes in part:
            subject.driver.run(_attention_feed(*sizes))
        readings.append(probes.process_megabytes("VmRSS"))
    return readings[0], readings[1]


def shape_memory(trial: Trial) -> list[Finding]:
    job = Job(_lone(trial), model_path("cross-attention.onnx"), [_attention_feed(*LARGEST_SIZES)])
    early, late = call_fresh(job, early_and_late_megabytes)
    title = f"attention: memory after {math.prod(LARGEST_SIZES):,} shapes over {EARLY_SHAPES:,}"
    return [ratio_at_most(title, late, early, "MB", TARGET)]
