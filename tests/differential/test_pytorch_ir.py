"""Random PyTorch modules, converted to IR by OpenVINO, against OpenVINO.

Each step of the catalogue leads one module, or INFERQ_TRIALS of them. Where OpenVINO departs
from PyTorch, either answer passes: its CPU device has faults, and its converter has others, which
are then part of the file.
"""

import collections
import itertools
import multiprocessing
import os
import zlib
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

import numpy as np
import pytest
import torch

import inferq
from ir_support import openvino, run_peer
from support import DEVICES

from .pytorch_catalogue import EXPORT_ONLY, NO_NAN, TRACE_ONLY
from .pytorch_modules import (
    EXTREME_DATA,
    ORDINARY_DATA,
    STEPS,
    random_chain,
    random_data,
    random_shape,
)

pytestmark = pytest.mark.filterwarnings("ignore")

MODULES_PER_STEP = int(os.environ.get("INFERQ_TRIALS", "1"))
ATTEMPTS = 8  # to find a module that OpenVINO converts and runs
TOLERANCE = 1e-4
HALF_TOLERANCE = 1e-2  # between PyTorch and a file whose weights are f16
OPEN_AXES = [(), (), (0,), (0, 2, 3), (0, 1, 2, 3)]


class Peer:
    """OpenVINO in a process of its own, since some models crash it."""

    def __init__(self):
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def run(self, path, x):
        try:
            return self.pool.submit(run_peer, path, {"x": x}).result()
        except BrokenExecutor:
            self.__init__()
            raise


@pytest.fixture
def peer():
    process = Peer()
    yield process
    process.pool.shutdown()


def convert(rng, chain, x, path, compress):
    """Returns the axes that are left open, or None if the converter refuses the module."""
    names = set(chain.names)
    exports = bool(names & EXPORT_ONLY) or (not names & TRACE_ONLY and rng.random() < 0.05)
    open_axes = OPEN_AXES[rng.integers(len(OPEN_AXES))]
    sizes = [-1 if axis in open_axes else size for axis, size in enumerate(x.shape)]
    try:
        model = openvino.convert_model(chain, example_input=x, input=sizes, dynamo=exports)
        model.input().set_names({"x"})
        openvino.save_model(model, path, compress_to_fp16=compress)
    except Exception:
        return None
    return open_axes


def agrees(actual, expected, tolerance=TOLERANCE):
    """For each element. The error allowed grows with the largest, as that of a sum does."""
    if actual.shape != expected.shape:
        return np.zeros(actual.shape, bool)
    if expected.dtype.kind != "f":
        return actual == expected
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    # Whether an infinity turns into NaN depends on the order of a sum, and on its zero terms.
    both_lost = (
        ~np.isfinite(actual) & ~np.isfinite(expected) & (np.isnan(actual) | np.isnan(expected))
    )
    return both_lost | np.isclose(actual, expected, tolerance, tolerance * scale)


def check_output(actual, peer, original, doubt, context):
    """Returns whether OpenVINO's answer is ours.

    Any answer passes where OpenVINO and PyTorch are further apart than `doubt`, if that is given.
    """
    assert actual.shape in (peer.shape, original.shape), context
    assert actual.dtype == peer.dtype, context
    like_peer = agrees(actual, peer)
    passes = like_peer | agrees(actual, original)
    if doubt and peer.shape == actual.shape:
        passes |= ~agrees(peer, original, doubt)
    assert passes.all(), (
        f"{context}: {np.sum(~passes)} of {passes.size} differ; inferq has {actual[~passes][:5]}, "
        + " and ".join(
            f"{who} {y[~passes][:5]}"
            for who, y in (("OpenVINO", peer), ("PyTorch", original))
            if y.shape == actual.shape
        )
    )
    return bool(like_peer.all())


def attempt(function, *arguments):
    try:
        return [np.asarray(y) for y in function(*arguments)]
    except (RuntimeError, ValueError, IndexError, AssertionError):
        return None


def check_run(models, peers, originals, x, doubt, context):
    matches = []
    for device, model in models.items():
        outputs = list(model(x))
        assert len(outputs) == len(originals), context
        for index, actual in enumerate(outputs):
            where = f"{context}, output {index} on {device}"
            matches.append(check_output(actual, peers[index], originals[index], doubt, where))
    return all(matches)


def try_module(peer, name, number, path):
    """Returns what came of it, as a set of words to count."""
    rng = np.random.default_rng([zlib.crc32(name.encode()), number])
    shape = random_shape(rng)
    kind = rng.choice(ORDINARY_DATA)
    x = random_data(rng, kind, shape)
    chain = random_chain(rng, name, torch.from_numpy(x), companions=rng.choice([0, 3]))
    compress = rng.random() < 0.15
    open_axes = chain and convert(rng, chain, torch.from_numpy(x), path, compress)
    if open_axes is None:
        return set()
    context = f"{name} {number}: {' > '.join(chain.names)} with the axes {open_axes} open"
    runs = [(kind, x)]
    if len(chain.names) == 1:
        extreme = rng.choice([k for k in EXTREME_DATA if k != "no data" or name not in NO_NAN])
        runs.append((extreme, random_data(rng, extreme, shape)))
    if open_axes:
        other = np.where(np.isin(range(4), open_axes), random_shape(rng), shape)
        runs.append((kind, random_data(rng, kind, other)))
    models, outcome = {}, set()
    for kind, data in runs:
        originals = attempt(chain, torch.from_numpy(data))
        peers = originals and attempt(peer.run, path, data)
        if not peers:
            continue  # PyTorch or OpenVINO refuses this input, or OpenVINO crashed.
        if data.shape != shape and [y.shape for y in peers] != [y.shape for y in originals]:
            continue  # The trace holds only for its example's shape.
        models = models or {device: inferq.load(path, device=device) for device in DEVICES}
        where = f"{context}, on {kind} data of {data.shape}"
        doubt = TOLERANCE if kind in EXTREME_DATA else HALF_TOLERANCE * compress
        matches = check_run(models, peers, originals, data, doubt, where)
        if data is x:
            outcome.add("like OpenVINO" if matches else "like PyTorch")
        else:
            outcome.add("extreme data" if kind in EXTREME_DATA else "another shape")
    return outcome


def test_modules_give_openvinos_results(peer, tmp_path):
    torch.set_num_threads(1)
    counts = collections.Counter()
    for name, trial in itertools.product(STEPS, range(MODULES_PER_STEP)):
        for number in range(trial * ATTEMPTS, (trial + 1) * ATTEMPTS):
            outcome = try_module(peer, name, number, tmp_path / "model.xml")
            counts.update(outcome)
            if outcome & {"like OpenVINO", "like PyTorch"}:
                break
            counts["passed over"] += 1
    total = len(STEPS) * MODULES_PER_STEP
    print(f"{total} modules: {dict(counts)}")
    assert counts["like OpenVINO"] + counts["like PyTorch"] == total
    assert counts["like OpenVINO"] >= 0.97 * total
    assert counts["passed over"] <= 0.05 * total
    assert counts["extreme data"] >= 0.5 * total
    assert counts["another shape"] >= 0.3 * total
