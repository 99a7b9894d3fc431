"""Checks two engines' outputs against each other, and times them in turns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
import onnxruntime

import inferq.onnxruntime
from bench.accuracy import relative_error
from bench.breadth.case import Case
from bench.inputs import Array
from bench.method import Method

# ONNX Runtime plans its memory in the first call, and touches it in the second.
WARM_UP_CALLS = 2
LEAST_CALLS = 3

Call = Callable[[], Any]


class WrongOutputError(Exception):
    """inferq and ONNX Runtime disagree."""


@dataclass(frozen=True)
class Timing:
    """The seconds of one call."""

    family: str
    name: str
    size: str
    inferq: float
    onnxruntime: float

    @property
    def ratio(self) -> float:
        return self.inferq / self.onnxruntime


def _arrays(output: Any) -> list[Array]:
    """Sequences and maps count as their parts."""
    if isinstance(output, dict):
        return [np.array(list(output)), np.array(list(output.values()))]
    if isinstance(output, list):
        return [array for part in output for array in _arrays(part)]
    return [np.asarray(output)]


def check(ours: Any, theirs: Any, most_error: float) -> None:
    """Each is a run's outputs, indexable by position."""
    actual, expected = (_arrays([each[i] for i in range(len(each))]) for each in (ours, theirs))
    if [(a.dtype, a.shape) for a in actual] != [(e.dtype, e.shape) for e in expected]:
        raise WrongOutputError("the outputs have other types or shapes")
    for own, peer in zip(actual, expected, strict=True):
        if not np.array_equal(own, peer):
            # The indices of a ranking, and the like, are right or wrong.
            is_level = peer.dtype.kind == "f" or peer.dtype in (np.uint8, np.int8)
            error = relative_error([[own]], [[peer]]) if is_level and peer.any() else math.inf
            if error > most_error:
                raise WrongOutputError(f"an error of {error:.3g} is over {most_error:.3g}")


def seconds_per_call(load: Callable[[], Call], seconds: float) -> float:
    """The median of a round. Each loads afresh, so that no pool spins during the other's turn."""
    call = load()
    for _ in range(WARM_UP_CALLS):
        call()
    times: list[float] = []
    end = perf_counter() + seconds
    while (start := perf_counter()) < end or len(times) < LEAST_CALLS:
        call()
        times.append(perf_counter() - start)
    return median(times)


def in_turns(method: Method, *rounds: Callable[[float], float]) -> list[float]:
    results = method.alternate([partial(each, method.seconds) for each in rounds])
    return [median(values) for values in results]


def checked_engines(case: Case, threads: int | None) -> list[Callable[[], Call]]:
    """Returns what loads the case in inferq and in ONNX Runtime, by the latter's Python API."""
    model, feed = case.build()

    def load(module: Any) -> Call:
        options = module.SessionOptions()
        options.intra_op_num_threads = threads or 0
        options.log_severity_level = 4
        session = module.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        return partial(session.run, None, feed)

    engines = [partial(load, module) for module in (inferq.onnxruntime, onnxruntime)]
    check(engines[0]()(), engines[1]()(), case.error)
    return list(engines)


def time_case(case: Case, threads: int | None, method: Method) -> list[float]:
    engines = checked_engines(case, threads)
    return in_turns(method, *(partial(seconds_per_call, engine) for engine in engines))
