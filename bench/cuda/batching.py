"""Compares single requests that the CUDA device joins with batches that are given to it whole."""

import argparse
import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import inferq
from bench import accuracy, inputs, probes
from bench.batching import requests_per_run
from bench.cuda import twins
from bench.drivers import NativeDriver
from bench.inputs import Feed
from bench.method import Method, parse_with_method
from bench.setups import IN_FLIGHT, Setup
from bench.workloads import MAIN, Workload

BATCH = 32
SINGLES_IN_FLIGHT = 64
TARGET = 0.85  # of the rate of whole batches
WHOLE, JOINED, APART = f"whole batches of {BATCH}", "cuda", "cuda(batch=1)"
# Fewer lanes leave more requests waiting, and so make larger batches.
DEVICES = (JOINED, "cuda(lanes=4)", "cuda(lanes=2)", APART)

WORKLOADS = {
    workload.name: workload
    for workload in (*MAIN, Workload("bert", "bert.onnx", partial(inputs.tokens, [128]), TARGET))
    if workload.name in ("mobilenet-small", "queries", "bert", "resnet50")
}


def _driver(path: Path, device: str, depth: int) -> NativeDriver:
    return NativeDriver(inferq, Setup("inferq", device=device, depth=depth), path, False)


def _whole_batches(workload: Workload) -> list[Feed]:
    return [{name: np.repeat(array, BATCH, 0) for name, array in workload.feeds()[0].items()}]


def _items_a_second(subject: probes.Subject, seconds: float) -> float:
    return BATCH * probes.throughput(subject, seconds)


def _lone_microseconds(subject: probes.Subject, seconds: float) -> float:
    return float(np.median(probes.latencies(subject, seconds))) * 1e6


def measure(workload: Workload, method: Method) -> dict[str, dict[str, float]]:
    """Returns the items a second, the mean size of a run, and the time of a lone request."""
    module = twins.build(workload)
    path = twins.exported(workload, module)
    wide = replace(workload, file=f"wide-{workload.file}", feeds=partial(_whole_batches, workload))
    whole = probes.Subject(_driver(twins.exported(wide, module), APART, IN_FLIGHT), wide.feeds(), 0)
    feeds = workload.feeds()
    expected = probes.blocking_outputs(probes.Subject(_driver(path, "cpu", 1), feeds, 0))
    drivers = {device: _driver(path, device, SINGLES_IN_FLIGHT) for device in DEVICES}
    streams: dict[str, Callable[[], float]] = {
        WHOLE: partial(_items_a_second, whole, method.seconds)
    }
    for device, driver in drivers.items():
        # A result is kept for each feed, so the repeats are what checks joined runs.
        crowd = probes.Subject(driver, feeds * -(-BATCH // len(feeds)), 0)
        results = probes.streamed_outputs(crowd)
        error = accuracy.relative_error(results, expected * (len(results) // len(feeds)))
        if error > accuracy.F32_ERROR:
            raise SystemExit(f"{workload.name}: {device} is off by {error:.1e}")
        streams[device] = partial(probes.throughput, replace(crowd, feeds=feeds), method.seconds)
    for stream in streams.values():
        stream()  # makes the graphs
    rates = map(median, method.alternate(list(streams.values())))
    sizes = {device: requests_per_run(driver.run) for device, driver in drivers.items()}
    lone = [probes.Subject(drivers[device], feeds, 0) for device in (JOINED, APART)]
    times = method.alternate([partial(_lone_microseconds, one, method.seconds) for one in lone])
    return {
        "rates": dict(zip(streams, rates, strict=True)),
        "sizes": sizes,
        "lone": dict(zip((JOINED, APART), map(median, times), strict=True)),
    }


def report(name: str, found: dict[str, dict[str, float]]) -> None:
    rates, lone = found["rates"], found["lone"]
    print(f"\n{name}\n  {WHOLE:24}{rates[WHOLE]:9,.0f} items a second")
    for device, size in found["sizes"].items():
        share = f"{rates[device] / rates[WHOLE]:.2f} of that"
        target = f" (target {TARGET})" if device == JOINED else ""
        print(f"  {device:24}{rates[device]:9,.0f} a second, {size:4.1f} a run, {share}{target}")
    print(f"  alone: {lone[JOINED]:,.0f} us, and {lone[APART]:,.0f} us with batch=1", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.cuda.batching", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(WORKLOADS))
    options, method = parse_with_method(parser)
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")
    print(f"f32, host to host, with {SINGLES_IN_FLIGHT} single requests in flight")
    results = {}
    for name in options.names or WORKLOADS:
        results[name] = measure(WORKLOADS[name], method)
        report(name, results[name])
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
