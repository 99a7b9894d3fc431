"""python -m bench.batching: what joining requests gains on a single-row product."""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import onnx
from onnx import numpy_helper, parser

import inferq
from bench import accuracy, probes, report
from bench.drivers import NativeDriver
from bench.method import parse_with_method
from bench.setups import Setup

SIZE = 2048
TARGET = 3.0
DEVICES = ("ort:cpu(batch=1)", "ort:cpu(batch=32)")
DEFAULT_DEPTH = 0


def requests_per_run(model: inferq.Model) -> float:
    """Returns the mean since loading."""
    (device,) = model.devices()
    return device.requests / device.runs


def _product(weights: np.ndarray) -> onnx.ModelProto:
    model = parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        g (float[n,{SIZE}] x) => (float[n,{SIZE}] y) {{ y = MatMul(x, w) }}""")
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    return model


def main() -> None:
    arguments = argparse.ArgumentParser(
        prog="python -m bench.batching",
        description=f"Multiply single rows by a {SIZE}x{SIZE} matrix on ONNX Runtime's CPU "
        "provider, through a queue of the default depth, with and without joining them.",
    )
    options, method = parse_with_method(arguments)
    random = np.random.default_rng(0)
    weights = random.standard_normal((SIZE, SIZE), np.float32)
    feeds = [{"x": row} for row in random.standard_normal((64, 1, SIZE), np.float32)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "product.onnx")
        onnx.save(_product(weights), path)
        setups = [Setup("inferq", device=device, depth=DEFAULT_DEPTH) for device in DEVICES]
        drivers = [NativeDriver(inferq, setup, path, share_inputs=False) for setup in setups]
    subjects = [probes.Subject(driver, feeds, 0) for driver in drivers]
    expected = [[feed["x"] @ weights] for feed in feeds]
    for device, subject in zip(DEVICES, subjects, strict=True):
        error = accuracy.relative_error(probes.streamed_outputs(subject), expected)
        if error > accuracy.F32_ERROR:
            raise SystemExit(f"{device} is off by {error:.1e}")
    rounds = method.alternate([partial(probes.throughput, one, method.seconds) for one in subjects])
    rates = [median(results) for results in rounds]
    rows = [["Device", "Requests a second", "Requests a run", f"Ratio (target {TARGET})"]]
    for device, rate, driver in zip(DEVICES, rates, drivers, strict=True):
        figures = rate, requests_per_run(driver.run), rate / rates[0]
        rows.append([device, *map(report.number, figures)])
    facts = report.conditions(method)
    print(f"{report.describe(facts)}.\n\n{report.table(rows)}")
    report.write_json(options.json, facts, [dict(zip(DEVICES, rates, strict=True))])


if __name__ == "__main__":
    main()
