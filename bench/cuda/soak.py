"""Sends many requests in a row to the CUDA device, and fails if latency or memory drifts."""

import argparse
import subprocess
from itertools import cycle, islice
from time import perf_counter

import numpy as np

import inferq
from bench import inputs, probes
from bench.drivers import NativeDriver
from bench.inputs import Feed
from bench.models import model_path
from bench.setups import Setup

PARTS = 10
LATENCY_DRIFT = 0.1  # of the last parts' median over the first parts'
MEMORY_DRIFT = 0.01


def _gpu_megabytes() -> float:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--id=0"]
    return float(subprocess.run(query, check=True, capture_output=True).stdout)


def _run_part(driver: NativeDriver, feeds: list[Feed], count: int) -> tuple[float, ...]:
    """Returns the median and the p99 in microseconds, and the host's and the GPU's megabytes."""
    times = np.zeros(count)

    def stamped(number: int, feed: Feed) -> tuple[int, Feed]:
        times[number] = perf_counter()
        return number, feed

    def deliver(_outputs: object, number: int) -> None:
        times[number] = perf_counter() - times[number]

    driver.stream(map(stamped, range(count), islice(cycle(feeds), count)), deliver)
    median, p99 = np.percentile(times, (50, 99)) * 1e6
    return median, p99, probes.process_megabytes("RssAnon"), _gpu_megabytes()


def soak(file: str, feeds: list[Feed], requests: int) -> bool:
    driver = NativeDriver(inferq, Setup("inferq", device="cuda"), model_path(file), False)
    print(f"\n{file}, {len(feeds)} feeds in turn\n  median us   p99 us  host MB  GPU MiB")
    _run_part(driver, feeds, requests // PARTS)
    parts = np.array([_run_part(driver, feeds, requests // PARTS) for _ in range(PARTS)])
    for part in parts:
        print(" ", *(f"{figure:8.0f}" for figure in part))
    drift = np.median(parts[-3:], axis=0) / np.median(parts[:3], axis=0) - 1
    print(" ", *(f"{change:+8.1%}" for change in drift), flush=True)
    return bool(drift[0] <= LATENCY_DRIFT and max(drift[2:]) <= MEMORY_DRIFT)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.cuda.soak", description=__doc__)
    parser.add_argument("--requests", type=int, default=100_000, help="for each model")
    requests = parser.parse_args().requests
    # More lengths than a lane keeps, in no order, so that graphs are made and dropped throughout.
    lengths = np.random.default_rng(inputs.TIMING_SEED).geometric(1 / 40, 2000).clip(2, 512)
    steady = soak("mobilenet-small.onnx", inputs.images(96), requests)
    if not soak("minilm.onnx", inputs.tokens(lengths.tolist()), requests) or not steady:
        raise SystemExit("latency or memory has drifted")


if __name__ == "__main__":
    main()
