"""The figures that can be measured for a workload, each with its peers and its target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

import numpy as np

from bench import limit, probes
from bench.command import rate_through_c
from bench.contest import Contest
from bench.inputs import Array
from bench.method import Method
from bench.results import RATE, Entry, Result
from bench.setups import LATENCY_PEERS, OPENVINO_THROUGHPUT, THROUGHPUT_PEERS, Setup
from bench.worker import call_fresh

LATENCY_TARGET = 0.9
PARITY = 1.0
MILLISECONDS = 1e3


@dataclass(frozen=True)
class Plan:
    """What holds for a whole run. Without `own`, only the peers are measured."""

    method: Method
    own: Setup | None
    peak: dict[str, float]

    def beside(
        self, peers: Sequence[Setup], precision: str = "f32", avx2: bool = False
    ) -> list[Setup]:
        own = [replace(self.own, precision=precision, avx2=avx2)] if self.own else []
        return [*peers, *own]


def _rates(
    plan: Plan,
    contest: Contest,
    figure: str,
    setups: Sequence[Setup],
    target: float | None,
    *own_turns: Callable[[], float],
) -> Result:
    with contest.checked(setups, probes.streamed_outputs) as field:
        seconds = plan.method.seconds
        turns: list[Callable[[], float]] = [
            partial(worker.call, probes.throughput, seconds) for worker in field.workers
        ]
        rounds = plan.method.alternate([*turns, *own_turns])
    entries = [
        Entry(worker.setup.engine, worker.setup.label, median(rates), rates, error)
        for worker, rates, error in zip(field.workers, rounds, field.errors, strict=False)
    ]
    entries += [
        Entry("inferq", "inferq bench", median(rates), rates) for rates in rounds[len(turns) :]
    ]
    return Result(contest.workload.name, figure, RATE, entries, target, notes=field.notes)


def _against_limit(plan: Plan, contest: Contest, result: Result) -> list[Result]:
    workload = contest.workload
    if plan.peak:
        counts = limit.operations(workload.file, contest.feeds)
        result.limit = limit.requests_limit(counts, plan.peak)
    if result.limit and result.best_peer and workload.enough_of_limit:
        enough = workload.enough_of_limit * result.limit / result.best_peer
        if enough < workload.target:
            result.target = enough
            result.notes.append(
                f"the target is {workload.enough_of_limit:.0%} of the limit, "
                f"because {workload.target:.2f} would need more"
            )
    return [result]


def throughput(plan: Plan, contest: Contest) -> list[Result]:
    setups = plan.beside(THROUGHPUT_PEERS)
    result = _rates(plan, contest, "throughput", setups, contest.workload.target)
    return _against_limit(plan, contest, result)


def c(plan: Plan, contest: Contest) -> list[Result]:
    """The peers still go through Python, and the outputs are left to `throughput` to check."""
    if not plan.own:
        return []
    (job,) = contest.jobs([plan.own])
    with rate_through_c(job, plan.method.seconds) as turn:
        result = _rates(plan, contest, "c", THROUGHPUT_PEERS, contest.workload.target, turn)
    return _against_limit(plan, contest, result)


def bf16(plan: Plan, contest: Contest) -> list[Result]:
    workload = contest.workload
    if workload.float_file is not None:
        return []
    setups = plan.beside([replace(OPENVINO_THROUGHPUT, precision=None)], precision="bf16")
    result = _rates(plan, contest, "bf16", setups, workload.bf16_target)
    if plan.peak and (total := limit.operations(workload.file, contest.feeds).get("f32")):
        result.limit = limit.requests_limit({"bf16": total}, plan.peak)
    return [result]


def i16(plan: Plan, contest: Contest) -> list[Result]:
    """The peers have no such precision, so they stay in f32."""
    if contest.workload.float_file is not None:
        return []
    setups = plan.beside(THROUGHPUT_PEERS, precision="i16")
    return [_rates(plan, contest, "i16", setups, contest.workload.i16_target)]


def avx2(plan: Plan, contest: Contest) -> list[Result]:
    """ONNX Runtime has no switch for the instruction set, so OpenVINO is the only peer.

    Its switch is oneDNN's. Layers that it runs by other means keep AVX-512, in its favour.
    """
    if contest.workload.float_file is not None:
        return []
    setups = plan.beside([replace(OPENVINO_THROUGHPUT, avx2=True)], avx2=True)
    return [_rates(plan, contest, "avx2", setups, PARITY)]


def _median_latency(seconds: Array) -> float:
    """Averages the feeds' medians: the median of mixed lengths would jump from one to another."""
    return float(np.median(seconds, axis=0).mean()) * MILLISECONDS


def _p99_latency(seconds: Array) -> float:
    return float(np.percentile(seconds, 99)) * MILLISECONDS


def latency(plan: Plan, contest: Contest) -> list[Result]:
    with contest.checked(plan.beside(LATENCY_PEERS), probes.blocking_outputs) as field:
        seconds = plan.method.seconds
        turns = [partial(worker.call, probes.latencies, seconds) for worker in field.workers]
        rounds = plan.method.alternate(turns)
    results = []
    for figure, statistic in (("latency", _median_latency), ("latency-p99", _p99_latency)):
        entries = []
        for worker, samples, error in zip(field.workers, rounds, field.errors, strict=True):
            values = [statistic(sample) for sample in samples]
            setup = worker.setup
            entries.append(Entry(setup.engine, setup.label, median(values), values, error))
        name = contest.workload.name
        results.append(Result(name, figure, "ms", entries, LATENCY_TARGET, notes=field.notes))
    return results


def _in_fresh_processes(
    plan: Plan, contest: Contest, peers: Sequence[Setup], probe: Callable[..., float], *more: object
) -> list[Entry]:
    jobs = contest.jobs(plan.beside(peers))
    rounds = plan.method.alternate([partial(call_fresh, job, probe, *more) for job in jobs])
    return [
        Entry(job.setup.engine, job.setup.label, median(values), values)
        for job, values in zip(jobs, rounds, strict=True)
    ]


def load(plan: Plan, contest: Contest) -> list[Result]:
    entries = _in_fresh_processes(plan, contest, LATENCY_PEERS, probes.load_milliseconds)
    return [Result(contest.workload.name, "load", "ms", entries, PARITY)]


def memory(plan: Plan, contest: Contest) -> list[Result]:
    seconds = plan.method.seconds
    entries = _in_fresh_processes(plan, contest, THROUGHPUT_PEERS, probes.peak_megabytes, seconds)
    return [Result(contest.workload.name, "memory", "MB", entries, PARITY)]


FIGURES = {
    figure.__name__: figure for figure in (throughput, c, latency, bf16, i16, avx2, load, memory)
}
