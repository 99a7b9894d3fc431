"""Every model of the benchmark on the CUDA device, against the CPU device.

The inputs are small, so that the stand-in module can run them too.
"""

import pytest

import inferq
from bench import accuracy
from bench.models import model_path
from bench.workloads import WORKLOADS

BY_FILE = {workload.file: workload for workload in reversed(WORKLOADS.values())}
TOKENS = 24
# The devices round differently, and in an 8-bit model each flipped level changes later ones. So it
# is judged by its distance from the float model, which on one small input varies this much.
INT8_ERROR_FACTOR = 1.5


def small_feed(workload):
    feed = min(workload.feeds(), key=lambda each: sum(array.size for array in each.values()))
    is_text = "input_ids" in feed and all(array.ndim == 2 for array in feed.values())
    return {name: array[:2, :TOKENS].copy() for name, array in feed.items()} if is_text else feed


def run(file, device, feed):
    with inferq.load(model_path(file), device) as model:
        return [list(model(feed).values())]


@pytest.mark.parametrize("file", sorted(BY_FILE))
def test_model_agrees(file):
    workload = BY_FILE[file]
    feed = small_feed(workload)
    on_gpu, on_cpu = run(file, "cuda", feed), run(file, "cpu", feed)
    if workload.float_file:
        exact = run(workload.float_file, "cpu", feed)
        allowed = INT8_ERROR_FACTOR * accuracy.relative_error(on_cpu, exact)
        assert accuracy.relative_error(on_gpu, exact) < allowed
    else:
        assert accuracy.relative_error(on_gpu, on_cpu) < accuracy.F32_ERROR
