"""Times the f32 workloads on the CUDA device and on PyTorch, host to host at batch 1."""

import argparse
import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import torch
from torch import nn

import inferq
from bench import accuracy, probes
from bench.cuda import peer, twins
from bench.drivers import Driver, NativeDriver
from bench.inputs import Feed
from bench.method import Method, parse_with_method
from bench.setups import IN_FLIGHT, Setup
from bench.workloads import MAIN, Workload

TARGET = 2.0
OVERLAP_TARGET = 2.5  # of four in flight over blocking calls, on mobilenet-small
REDUCED = ("tf32", "f16", "bf16")


def _own(
    workload: Workload, path: Path, device: str, precision: str = "f32", depth: int = IN_FLIGHT
) -> Driver:
    setup = Setup("inferq", device=device, precision=precision, depth=depth)
    return NativeDriver(inferq, setup, path, workload.share_inputs)


def _peers(module: nn.Module, feeds: Sequence[Feed]) -> dict[str, Driver]:
    drivers: dict[str, Driver] = {}
    has_filters = any(isinstance(layer, nn.Conv2d) for layer in module.modules())
    for channels_last in (False, True) if has_filters else (False,):
        prepared = twins.on_gpu(module, channels_last)
        slots = [peer.Slot(prepared, feeds) for _ in range(2 * IN_FLIGHT)]
        name = "torch, channels last" if channels_last else "torch"
        drivers[f"{name}, one stream"] = peer.GraphDriver(slots[:1], threaded=False)
        for label, count in ("four", IN_FLIGHT), ("eight", 2 * IN_FLIGHT):
            drivers[f"{name}, {label} streams"] = peer.GraphDriver(slots[:count], threaded=False)
            drivers[f"{name}, {label} threads"] = peer.GraphDriver(slots[:count], threaded=True)
    return drivers


def _blocking_rate(subject: probes.Subject, seconds: float) -> float:
    return 1 / float(probes.latencies(subject, seconds).mean())


def measure(workload: Workload, method: Method) -> tuple[dict[str, float], dict[str, float]]:
    """Returns each set-up's requests a second, and its error against the CPU device."""
    module = twins.build(workload)
    path = twins.exported(workload, module)
    feeds = workload.feeds()
    expected = probes.blocking_outputs(probes.Subject(_own(workload, path, "cpu"), feeds, 0))
    drivers = {name: _own(workload, path, "cuda", name) for name in ("f32", *REDUCED)}
    drivers["isolated"] = _own(workload, path, "cuda(isolate=1)")
    drivers["eight in flight"] = _own(workload, path, "cuda", depth=2 * IN_FLIGHT)
    drivers |= _peers(module, feeds)
    errors = {}
    contestants: dict[str, Callable[[], float]] = {}
    for name, driver in drivers.items():
        subject = probes.Subject(driver, feeds, 0)
        errors[name] = accuracy.relative_error(probes.streamed_outputs(subject), expected)
        if errors[name] > (accuracy.BF16_ERROR if name in REDUCED else accuracy.F32_ERROR):
            raise SystemExit(f"{workload.name}: {name} is off by {errors[name]:.1e}")
        contestants[name] = partial(probes.throughput, subject, method.seconds)
        contestants[name]()  # makes the graphs
    own = probes.Subject(drivers["f32"], feeds, 0)
    contestants["blocking"] = partial(_blocking_rate, own, method.seconds)
    rounds = method.alternate(list(contestants.values()))
    return dict(zip(contestants, map(median, rounds), strict=True)), errors


def report(name: str, rates: dict[str, float], errors: dict[str, float]) -> None:
    best = max(rate for key, rate in rates.items() if "torch" in key and "eight" not in key)
    print(f"\n{name}")
    for key, rate in rates.items():
        error = f"  error {errors[key]:.1e}" if key in errors else ""
        print(f"  {key:36}{rate:9,.0f} a second{error}")
    print(f"  over the best peer, four in flight: {rates['f32'] / best:.2f} (target {TARGET})")
    target = f" (target {OVERLAP_TARGET})" if name == "mobilenet-small" else ""
    print(f"  over blocking calls: {rates['f32'] / rates['blocking']:.2f}{target}", flush=True)


def main() -> None:
    workloads = {workload.name: workload for workload in MAIN if twins.has_twin(workload)}
    parser = argparse.ArgumentParser(prog="python -m bench.cuda", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(workloads))
    options, method = parse_with_method(parser)
    if unknown := set(options.names) - set(workloads):
        parser.error(f"no such workload: {', '.join(unknown)}")
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    results = {}
    for name in options.names or workloads:
        rates, errors = measure(workloads[name], method)
        report(name, rates, errors)
        results[name] = {"rates": rates, "errors": errors}
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
