"""Long runs, overload and large graphs. `make stress` has the full sizes and the timed tests."""

import collections
import concurrent.futures
import contextlib
import json
import os
import random
import statistics
import textwrap
import threading
import time

import numpy as np
import pytest
from onnx.helper import make_node

import inferq
from bench.models import large
from programs import ROOT, finish, start_python
from support import DEVICES, make_model, operator_model

FULL = "INFERQ_STRESS" in os.environ
WAIT = 60
MEGABYTE = 1 << 20
X = np.ones((1, 4), np.float32)

timed = pytest.mark.skipif(not FULL, reason="it asserts times, and so needs a quiet machine")


def products(size, count):
    """A chain of matrix products, and its input."""
    x = np.eye(size, dtype=np.float32)
    nodes = [make_node("MatMul", [f"v{i}", "v0"], [f"v{i + 1}"]) for i in range(count)]
    return make_model(nodes, {"v0": x}, [f"v{count}"]), x


def median_seconds(function, count):
    times = []
    for _ in range(count):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def run_alongside(*programs):
    """What each program prints, as JSON. They run at the same time."""
    processes = [start_python("-c", textwrap.dedent(program)) for program in programs]
    return [json.loads(finish(process)[0]) for process in processes]


def wait_until(condition):
    deadline = time.monotonic() + WAIT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class CallbackError(Exception):
    pass


def test_every_request_completes_once_though_callbacks_raise(monkeypatch):
    total, threads = 1_000_000 if FULL else 8000, 4
    source = make_model([make_node("Neg", ["x"], ["y"])], {"x": np.array([0])}, ["y"])
    calls, faults, surfaced = bytearray(total), [], []
    monkeypatch.setattr("sys.unraisablehook", lambda report: surfaced.append(report.exc_type))

    def callback(outputs, number, error):
        calls[number] += 1
        if not (isinstance(error, inferq.CancelledError) if error else outputs[0][0] == -number):
            faults.append((number, error))
        if number % 13 == 0:
            raise CallbackError

    def wait(queue):
        try:
            queue.wait_all(WAIT)
        except CallbackError:
            surfaced.append(CallbackError)

    def produce(first):
        choose, queue = random.Random(first), inferq.Queue(inferq.load(source))
        for number in range(first, total, threads):
            request = queue.submit([number], callback, number, priority=choose.randint(-1, 1))
            if (action := choose.randrange(500)) < 50:
                request.cancel()
            elif action < 55:
                assert request.result(WAIT)[0][0] == -number
            elif action == 55:
                wait(queue)
            elif action == 56:
                queue = inferq.Queue(inferq.load(source), choose.randint(1, 64))

    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        list(pool.map(produce, range(threads)))
    wait_until(lambda: len(surfaced) >= len(range(0, total, 13)) and 0 not in calls)
    assert (calls.count(1), faults) == (total, [])
    assert surfaced == [CallbackError] * len(range(0, total, 13))


def test_interpreters_that_load_submit_and_exit():
    """Each is forked from one that has imported inferq, which spares it only the start-up."""
    program = f"""
        import os, signal, sys, time
        import numpy as np
        import inferq
        statuses = []
        for number in range({1000 if FULL else 8}):
            if os.fork() == 0:
                signal.alarm({WAIT})
                model = inferq.load({str(ROOT / "demo" / "digits.onnx")!r})
                x = np.zeros((1, 1, 8, 8), np.uint8)
                queue = inferq.Queue(model)
                def again(*_):
                    queue.submit(x, again)
                for _ in range(1 + number % 7):
                    queue.submit(x, again if number % 2 else None)
                    kept = model.submit(x), model.start(x.copy(), share_inputs=True)
                time.sleep(number % 3 * 1e-4)
                sys.exit()
            statuses.append(os.wait()[1])
        print(sorted(set(statuses)))
    """
    process = start_python("-W", "ignore", "-c", textwrap.dedent(program))
    assert process.communicate(timeout=20 * WAIT) == ("[0]\n", "")


def test_overload_with_deadlines():
    source, x = products(128, 24)
    model = inferq.load(source)
    usual = median_seconds(lambda: model.start(x).result(), 50)
    start = time.perf_counter()
    assert len(list(model.map([x] * 100))) == 100
    rate = 5 * 100 / (time.perf_counter() - start)
    timeout, seconds = 0.02, 10 if FULL else 0.5
    endings, submitted, most_waiting, most_held = collections.Counter(), 0, 0, 0
    held = inferq.memory_held()
    start = time.perf_counter()
    while submitted < rate * seconds:
        # After a pause of the whole process, it catches up only a little at a time.
        for _ in range(int(min(rate * (time.perf_counter() - start) - submitted, rate * timeout))):
            model.start(x, lambda _, __, error: endings.update([type(error)]), timeout=timeout)
            submitted += 1
        most_waiting = max(most_waiting, model.statistics()["waiting"])
        most_held = max(most_held, inferq.memory_held() - held)
        time.sleep(0.002)
    achieved = submitted / (time.perf_counter() - start)
    time.sleep(1 if FULL else timeout)
    after = median_seconds(lambda: model.start(x).result(), 50)
    wait_until(lambda: endings.total() >= submitted)
    print(f"{achieved / rate * 5:.1f} times capacity; at most {most_waiting} of {submitted} waited")
    print(f"{most_held / MEGABYTE:.0f} MB more; latency {after / usual:.2f} times the usual after")
    assert endings.total() == submitted
    assert set(endings) <= {type(None), inferq.TimedOutError}
    if FULL:
        assert achieved > 0.95 * rate
        assert endings[inferq.TimedOutError] > submitted / 2
        assert most_held < submitted * x.nbytes / 20
        assert after < 1.5 * usual


PEAK = """
    import glob, json, os, time
    import numpy as np
    import inferq
    def resident():
        return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    def feed(size):
        return np.ones((size, 1), np.float32), np.ones((1, size), np.float32)
    def wake_ups():
        statuses = [open(path).read() for path in glob.glob("/proc/self/task/*/status")]
        lines = [line for s in statuses if "inferq-" in s for line in s.splitlines()]
        return sum(int(line.split()[1]) for line in lines if line.startswith("voluntary_ctxt"))
    model = inferq.load(SOURCE)
    model.submit(feed(8)).result()
    before = resident()
    model(feed(4000)), model.submit(feed(4000)).result()
    requests = [model.start(feed(100)) for _ in range(2000)]
    [request.result() for request in requests]
    del requests
    peak, start = resident(), time.monotonic()
    while resident() - before > (peak - before) / 10 and time.monotonic() - start < 40:
        if BUSY:
            model(feed(8)), model.submit(feed(8)).result()
        time.sleep(0.01)
    seconds, quiet = time.monotonic() - start, False
    while "INFERQ_STRESS" in os.environ and not (BUSY or quiet) and time.monotonic() - start < 40:
        count = wake_ups()
        time.sleep(2.1)
        quiet = wake_ups() == count
    print(json.dumps([peak - before, seconds, quiet]))
"""


def test_memory_returns_after_a_peak_and_then_nothing_wakes():
    nodes = [
        make_node("MatMul", ["x", "y"], ["square"]),
        make_node("MatMul", ["square", "x"], ["z"]),
    ]
    inputs = {"x": X.T, "y": X}
    source = make_model(nodes, inputs, ["z"], shapes={"x": ["n", 1], "y": [1, "n"]})
    program = PEAK.replace("SOURCE", repr(source))
    busy, idle = run_alongside(program.replace("BUSY", "True"), program.replace("BUSY", "False"))
    for growth, seconds, _ in busy, idle:
        print(f"{growth / MEGABYTE:.0f} MB came back in {seconds:.1f} s")
        assert growth > 100 * MEGABYTE
        assert seconds < (10 if FULL else 40)
    assert idle[2] == FULL


@pytest.mark.parametrize("form", large.FORMS)
def test_a_large_graph_needs_no_deep_stack(form):
    source = form(100_000 if FULL or form is large.chain else 10_000)
    usual = threading.stack_size(256 << 10)
    try:
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            results = list(pool.map(lambda device: inferq.load(source, device)(X)[0], DEVICES))
    finally:
        threading.stack_size(usual)
    np.testing.assert_array_equal(np.concatenate(results), 1)


SQUARE = np.broadcast_to(np.float32(1), (4096, 4096))
HUGE_OPERATORS = {
    "product": ("MatMul", [SQUARE, SQUARE], {}),
    "plain product": ("MatMul", [np.broadcast_to(1.0, SQUARE.shape)] * 2, {}),
    "copy": ("Expand", [X[0, :1], np.int64([1 << 29])], {"constant": [1]}),
    "one line": ("Resize", [X[None], None, None, np.int64([1, 1, 1 << 26])], {"constant": [3]}),
}


@timed
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", HUGE_OPERATORS)
def test_a_deadline_takes_effect_inside_one_huge_operator(device, name):
    op, operands, options = HUGE_OPERATORS[name]
    source, inputs = operator_model(op, operands, **options)
    model = inferq.load(source, device)
    x = {key: array.copy() for key, array in inputs.items()}

    def overrun():
        with pytest.raises(inferq.TimedOutError):
            model.run(x, timeout=0.02)

    late = median_seconds(overrun, 5) - 0.02
    print(f"{name} on {device}: {late * 1e3:.1f} ms late")
    assert late < 0.05


MANY_PASSES = {
    "TopK": (lambda x: [x, np.int64([len(x)])], {"constant": [1], "outputs": 2}),
    "Unique": (lambda x: [x], {}),
    "DFT": (lambda x: [x.reshape(1, -1, 2)], {"opset": 17}),
}


@timed
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("op", MANY_PASSES)
def test_a_deadline_takes_effect_in_every_phase(device, op, rng):
    operands, options = MANY_PASSES[op]
    source, x = operator_model(op, operands(rng.random(1 << 22, np.float32)), **options)
    model = inferq.load(source, device)
    whole = min(median_seconds(lambda: model(x), 1) for _ in range(2))
    for timeout in whole * np.linspace(0.1, 0.9, 5):
        start = time.perf_counter()
        with contextlib.suppress(inferq.TimedOutError):
            model.run(x, timeout=timeout)
        assert time.perf_counter() - start < timeout + 0.05


@timed
def test_a_seldom_called_model_leaves_the_machine_alone():
    source, x = products(128, 24)
    model = inferq.load(source)
    latency = median_seconds(lambda: model(x), 50)
    start, used = time.perf_counter(), time.process_time()
    for number in range(60):
        time.sleep(1 / 6)
        model(x) if number % 2 else model.submit(x).result()
    share = (time.process_time() - used) / (time.perf_counter() - start)
    print(f"{share:.2%} of a core for a model of {latency * 1e3:.2f} ms")
    assert share < 0.02
