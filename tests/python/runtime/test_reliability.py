"""Priorities, refusal, the memory limit, statistics, traces, and dropping things in any order."""

import gc
import itertools
import json
import math
import re
import sys
import threading
import time
import weakref

import numpy as np
import pytest
from onnx.helper import make_node

import inferq
from programs import run_python
from support import DEVICES, make_model
from texts import parse

WAIT = 30
TABLE = np.arange(10_000, dtype=np.float32)
LOOKUP = make_model(
    [make_node("Gather", ["table", "index"], ["value"])],
    {"index": np.array([0])},
    ["value"],
    {"table": TABLE},
)


@pytest.fixture
def lookup():
    return inferq.load(LOOKUP)


@pytest.fixture
def odd_names(tmp_path):
    """Two models from one file, whose name would break careless JSON or Prometheus text."""
    name, label = 'a"b\\c\n\udcff.onnx', "a%22b%5Cc%0A%FF.onnx"
    if sys.platform == "win32":  # which allows none of those in a file's name
        name, label = "a\x7f.onnx", "a%7F.onnx"
    path = tmp_path / name
    path.write_bytes(LOOKUP)
    return inferq.load(path), inferq.load(path), label


def test_a_full_queue_refuses_or_waits_no_longer_than_the_timeout(lookup):
    queue = inferq.Queue(lookup, depth=1)
    release = threading.Event()
    calls = []
    queue.submit([1], lambda *_: (release.wait(WAIT), queue.submit([2], block=False)))
    with pytest.raises(inferq.QueueFullError, match="1 requests"):
        queue.submit([0], calls.append, block=False)
    with pytest.raises(inferq.TimedOutError, match="a place in the queue"):
        queue.submit([0], calls.append, timeout=0.005)
    release.set()
    queue.wait_all(WAIT)
    assert (calls, lookup.statistics()["succeeded"]) == ([], 2)


def test_priorities_reach_the_scheduler(lookup):
    x = np.eye(512, dtype=np.float32)
    nodes = [make_node("MatMul", [f"v{i}", "v0"], [f"v{i + 1}"]) for i in range(2000)]
    endless = inferq.load(make_model(nodes, {"v0": x}, ["v2000"]))
    blockers = [
        endless.start(x, priority=inferq.Priority.HIGH) for _ in range(inferq.thread_count())
    ]
    order = []
    queue = inferq.Queue(lookup, depth=3)
    for priority in inferq.Priority:
        queue.submit([0], lambda _, own, error: order.append(own), priority, priority=priority)
    blockers[0].cancel()
    queue.wait_all(WAIT)
    assert order == [inferq.Priority.HIGH, inferq.Priority.NORMAL, inferq.Priority.LOW]
    with pytest.raises(inferq.InvalidArgumentError, match="priority is 5"):
        lookup.submit([0], priority=5)


@pytest.mark.parametrize("device", DEVICES)
def test_only_the_oversized_request_fails(device):
    """The model squares its input's size, in an intermediate tensor."""
    nodes = [
        make_node("MatMul", ["x", "y"], ["square"]),
        make_node("MatMul", ["square", "x"], ["column"]),
    ]
    shapes = {"x": ["n", 1], "y": [1, "n"]}

    def feed(size):
        return {"x": np.ones((size, 1), np.float32), "y": np.ones((1, size), np.float32)}

    model = inferq.load(make_model(nodes, feed(2), ["column"], shapes=shapes), device)
    usual = inferq.memory_limit()
    gc.collect()
    inferq.set_memory_limit(usual)  # This also gives back what was being kept.
    inferq.set_memory_limit(inferq.memory_held() + (32 << 20))
    try:
        futures = [(size, model.submit(feed(size))) for size in [200, 4000, 300, 100] * 4]
        for size, future in futures:
            if size == 4000:
                assert isinstance(future.exception(WAIT), inferq.OutOfMemoryError)
            else:
                assert (future.result(WAIT)[0] == size).all()
    finally:
        inferq.set_memory_limit(None)
    assert inferq.memory_limit() == usual


LARGE_WHILE_BINDING = {
    "looked at": "c = ConstantOfShape <value = float[1] {0}> (n) y = NonZero (c)",
    "computed": "c = Expand (count, n) m = ReduceMax (c) y = Expand (n, m)",
    "listed": 's = Concat <axis = 0> (ones, n) r = Resize (pixel, "", "", s) y = Cast <to = 7> (r)',
}


@pytest.mark.parametrize("nodes", LARGE_WHILE_BINDING.values(), ids=LARGE_WHILE_BINDING.keys())
def test_what_shapes_depend_on_obeys_the_memory_limit(nodes):
    """A process of its own, because the peak of its memory is the evidence."""
    text = f"""g (float[size] x) => (int64[] y)
        <int64[1] many = {{100000000}}, int64[2] ones = {{1, 1}}, float[1,1,1] pixel = {{1}}>
        {{ count = Shape (x) n = Mul (count, many) {nodes} }}"""
    program = f"""
import inferq
inferq.set_memory_limit(32 << 20)
try:
    inferq.load({parse(text)!r})([1.0])
except inferq.OutOfMemoryError:
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    assert int(run_python("-c", program)[0]) < 200 << 10


@pytest.mark.parametrize("device", DEVICES)
def test_the_watchdog_reports_an_endless_loop(device, caplog):
    text = """spin (float x) => (float y) {
        yes = Constant <value = bool {1}> ()
        [forever] y = Loop ("", yes, x)
        <body = turn (int64 i, bool go, float v) => (bool on, float w) {
            on = Identity (go)
            u = Neg (v)
            w = Softsign (u)
        }>
    }"""
    model = inferq.load(parse(text), device)
    inferq.set_watchdog(0.2)
    future = model.submit(1.0)
    try:
        deadline = time.monotonic() + WAIT
        while not caplog.text and time.monotonic() < deadline:
            time.sleep(0.01)
    finally:
        inferq.set_watchdog(10)
        future.cancel()
    assert 'a run has been in step "forever" (Loop)' in caplog.text
    assert model.statistics()["stalls"] == 1


def test_statistics(lookup):
    assert math.isnan(lookup.statistics()["cpu_share"])
    lookup([1])
    assert len(list(lookup.map([[2]] * 5))) == 5
    assert lookup.submit([len(TABLE)]).exception(WAIT)
    with pytest.raises(inferq.TimedOutError):
        lookup.submit([0], timeout=0).result(WAIT)
    found = lookup.statistics()
    counts = [found[key] for key in ("succeeded", "failed", "timed_out", "cancelled", "runs")]
    assert counts == [6, 1, 1, 0, 7]
    assert TABLE.nbytes <= found["weight_bytes"] < 2 * TABLE.nbytes
    times = found["run_seconds"]
    assert 0 < times["p50"] <= times["p90"] <= times["p99"] <= times["max"]
    assert times["max"] < found["total_run_seconds"]


def test_prometheus_text(odd_names):
    first, second, label = odd_names
    first([1])
    families, samples = [], {}
    for line in inferq.metrics().splitlines():
        if line.startswith("# TYPE "):
            families.append(line.split()[2])
        elif not line.startswith("# HELP "):
            name, labels, value = re.fullmatch(
                r'(\w+)(\{(?:\w+="[^"\\]*",?)+\})? (\S+)', line
            ).groups()
            assert name.removesuffix("_sum").removesuffix("_count") == families[-1]
            assert (name, labels) not in samples
            samples[name, labels] = float(value)
    assert len(set(families)) == len(families)
    counts = {
        labels.split(label)[1]: value
        for (name, labels), value in samples.items()
        if name == "inferq_requests_total" and label in labels and "succeeded" in labels
    }
    assert counts == {'",outcome="succeeded"}': 1, '",copy="2",outcome="succeeded"}': 0}
    assert second.statistics()["runs"] == 0


def test_trace(odd_names, tmp_path):
    model, _, label = odd_names
    queue = inferq.Queue(model)
    model([0])
    with inferq.trace(tmp_path / "trace.json"):
        with pytest.raises(inferq.InvalidArgumentError, match="already"), inferq.trace("other"):
            pass
        model([1])
        queue.submit([len(TABLE)], lambda *_: None)
        queue.wait_all(WAIT)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    threads = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    ours = [event for event in events if event["name"].endswith(label)]
    runs = {event["args"]["outcome"]: event for event in ours if event["cat"] == "run"}
    assert sum(event["cat"] == "run" for event in ours) == 2
    # The worker's own callback, which hands the result over, may end after the trace does.
    assert [threads[e["tid"]] for e in ours if e["cat"] == "callback"].count("inferq-deliver") == 1
    assert runs["succeeded"]["tid"] == threading.get_native_id()
    assert threads[runs["failed"]["tid"]] == "inferq-worker"
    assert runs["succeeded"]["ts"] + runs["succeeded"]["dur"] <= runs["failed"]["ts"]
    with pytest.raises(inferq.OperatingSystemError, match="cannot create"), inferq.trace(tmp_path):
        pass


@pytest.mark.parametrize("place", ["caller", "callback", "collector"])
def test_dropping_in_any_order(place):
    for order in itertools.permutations(["model", "queue", "request", "future"]):
        assert drop(place, order) == [3, 4]


def drop(place, order):
    """Lets go of everything while requests are in flight, and gives what their callbacks saw."""
    held = {"model": inferq.load(LOOKUP)}
    freed, submitted, seen = threading.Event(), threading.Event(), []
    weakref.finalize(held["model"], freed.set)

    def let_go():
        for name in order:
            cycle = [held.pop(name)]
            if place == "collector":
                cycle.append(cycle)
            del cycle
            gc.collect(0)

    def callback(outputs, *_):
        submitted.wait(WAIT)
        if place == "callback" and held:
            let_go()
        seen.append(outputs[0][0])

    held["queue"] = inferq.Queue(held["model"], depth=2)
    held["request"] = held["queue"].submit(np.array([3]), callback, share_inputs=True)
    held["queue"].submit([4], callback)
    held["future"] = held["model"].submit([5])
    if place != "callback":
        let_go()
    submitted.set()
    for _ in range(WAIT * 100):
        if freed.wait(0.01):
            return sorted(seen)
        gc.collect()
    pytest.fail(f"the model was never freed after {order}")


def test_replacing_the_file_leaves_the_model_alone(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(LOOKUP)
    models = [inferq.load(path, device) for device in DEVICES]
    for content in bytes(len(LOOKUP)), b"":
        path.write_bytes(content)
        assert [model([9_999])[0][0] for model in models] == [9_999] * len(DEVICES)
