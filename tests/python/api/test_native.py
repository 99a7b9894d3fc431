"""The native API: results, errors, and what becomes of every request."""

import asyncio
import concurrent.futures
import gc
import itertools
import sys
import threading
import types
import weakref

import ml_dtypes
import numpy as np
import pytest
from onnx.helper import make_node

import inferq
from support import make_model, operator_model

WAIT = 30
X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)
TABLE = np.arange(10, dtype=np.float32) * 10


@pytest.fixture(scope="module")
def pair():
    nodes = [make_node("Add", ["a", "b"], ["sum"]), make_node("Sub", ["a", "b"], ["difference"])]
    shapes = {"a": ["batch", 3], "b": [None, 3]}
    return inferq.load(make_model(nodes, {"a": X, "b": X}, ["sum", "difference"], shapes=shapes))


@pytest.fixture(scope="module")
def lookup():
    """Ten times its one index; fails while running if that is 10 or more."""
    node = make_node("Gather", ["table", "index"], ["value"])
    return inferq.load(make_model([node], {"index": np.array([0])}, ["value"], {"table": TABLE}))


@pytest.fixture(scope="module")
def slow():
    """A model that takes far longer than any test waits, and its input."""
    x = np.eye(768, dtype=np.float32)
    nodes = [make_node("MatMul", [f"v{i}", "v0"], [f"v{i + 1}"]) for i in range(2000)]
    return inferq.load(make_model(nodes, {"v0": x}, ["v2000"])), x


@pytest.fixture
def held_callbacks(lookup):
    """Keeps the delivery thread busy until the event is set."""
    entered, release = threading.Event(), threading.Event()
    lookup.start([0], lambda *_: (entered.set(), release.wait(WAIT)))
    assert entered.wait(WAIT)
    yield release
    release.set()


def copier(array):
    return inferq.load(operator_model("Identity", [array])[0])


def test_ports(pair):
    assert [(p.name, p.type, p.dtype, p.shape) for p in pair.inputs] == [
        ("a", "f32", np.float32, ("batch", 3)),
        ("b", "f32", np.float32, (None, 3)),
    ]
    assert [port.name for port in pair.outputs] == ["sum", "difference"]


def test_every_form_of_inputs(pair):
    b = X * 3
    for outputs in (
        pair(X, b),
        pair(b=b, a=X),
        pair(X, b=b),
        pair({"b": b, "a": X}),
        pair(types.MappingProxyType({"a": X, "b": b})),
        pair([X, b]),
        pair(X.tolist(), memoryview(b)),
        pair.run((X, b), timeout=WAIT),
    ):
        np.testing.assert_array_equal(outputs["difference"], X - b)


def test_dlpack_input():
    class Foreign:
        __dlpack__ = staticmethod(X.__dlpack__)
        __dlpack_device__ = staticmethod(X.__dlpack_device__)

    np.testing.assert_array_equal(copier(X)(Foreign())[0], X)


def test_many_inputs_and_outputs():
    inputs = {f"x{i}": X + i for i in range(40)}
    nodes = [make_node("Neg", [name], [f"-{name}"]) for name in inputs]
    model = inferq.load(make_model(nodes, inputs, [f"-{name}" for name in inputs]))
    for outputs in (model(inputs), model.submit(inputs, share_inputs=True).result(WAIT)):
        np.testing.assert_array_equal(list(outputs), [-x for x in inputs.values()])


def test_ordinary_mistakes_are_named(pair):
    with pytest.raises(TypeError, match=r"outputs\[0\]"):
        np.argmax(pair(X, X))
    with pytest.raises(TypeError, match="timeout must be seconds or None, not dict"):
        pair.run(None, {"a": X, "b": X})
    assert "a f32 (" in repr(pair)


def test_one_models_outputs_are_anothers_inputs(pair):
    nodes = [make_node("Neg", ["x"], ["b"]), make_node("Abs", ["x"], ["a"])]
    first = inferq.load(make_model(nodes, {"x": X}, ["b", "a"]))
    np.testing.assert_array_equal(list(pair(first(X))), list(pair(a=abs(X), b=-X)))


def test_outputs_by_name_and_position(pair):
    outputs = pair(X, X)
    total, difference = outputs
    assert outputs["sum"] is outputs[0] is total
    assert outputs[-1] is difference
    assert list(dict(outputs)) == ["sum", "difference"]
    assert "sum" in outputs
    with pytest.raises(KeyError, match=r"no output 'z'.*'difference'"):
        outputs["z"]
    with pytest.raises(IndexError):
        outputs[2]


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "q", "l", "i4", "u2", "u1", "?"])
def test_any_layout_gives_the_same_result(dtype):
    plain = np.abs(X).astype(dtype)
    model = copier(plain)
    for array in (
        np.asfortranarray(plain),
        plain[::-1, ::-1],
        np.repeat(plain, 2, axis=1)[:, ::2],
        np.broadcast_to(plain[0], plain.shape),
        plain.astype(plain.dtype.newbyteorder()),
        unaligned(plain),
    ):
        for outputs in (model(array), model.submit(array, share_inputs=True).result(WAIT)):
            np.testing.assert_array_equal(outputs[0], array)
            assert outputs[0].dtype == plain.dtype


@pytest.mark.parametrize(
    "array", [np.array(2.5, "f"), np.zeros((0, 3), "f"), X.astype(ml_dtypes.bfloat16)]
)
def test_scalar_empty_and_bf16(array):
    np.testing.assert_array_equal(copier(array)(array)[0], array, strict=True)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"a": X}, '"b" is missing'),
        ({"a": X, "b": X, "c": X}, 'no input "c"'),
        ({"a": X, "b\0c": X}, "no input"),
        ({"a": X, "b": X.astype("f8")}, '"b" is f64 but the model takes f32'),
        ({"a": X, "b": X.astype("c8")}, '"b" has dtype complex64'),
        ({"a": X, "b": None}, '"b" has dtype object'),
        ({"a": X, "b": np.zeros([1] * 9, "f")}, "9 axes"),
        ({"a": X.T, "b": X}, r"\[3,2\] but the model takes \[batch,3\]"),
    ],
)
def test_bad_input_is_refused_and_loses_no_slot(pair, inputs, message):
    queue = inferq.Queue(pair, depth=1)
    for call in (pair, pair.submit, pair.profile, lambda x: queue.submit(x, pytest.fail)):
        with pytest.raises(inferq.InvalidArgumentError, match=message):
            call(inputs)
    assert queue.outstanding == 0
    np.testing.assert_array_equal(queue.submit((X, X)).result(WAIT)[0], X + X)


def test_load_errors(tmp_path):
    good = operator_model("Relu", [X])[0]
    with pytest.raises(inferq.NotFoundError, match=r"absent\.onnx"):
        inferq.load(tmp_path / "absent.onnx")
    for damaged in (b"", good[:30]):
        with pytest.raises(inferq.InvalidModelError):
            inferq.load(damaged)
    with pytest.raises(inferq.UnsupportedError, match="Imagined"):
        inferq.load(operator_model("Imagined", [X])[0])
    with pytest.raises(inferq.InvalidArgumentError, match="f8"):
        inferq.load(good, precision="f8")
    with pytest.raises(TypeError):
        inferq.load(None)


def test_results_outlive_the_model_and_later_runs():
    model = copier(X)
    first = model(X)[0]
    assert not np.shares_memory(first, X)
    first += 1
    list(model.map([X * 9] * 50))
    del model
    np.testing.assert_array_equal(first, X + 1)


def test_inputs_are_copied_by_default(lookup):
    index = np.array([0])
    futures = []
    for i in range(500):
        index[0] = i % 10
        futures.append(lookup.submit(index))
    assert [f.result(WAIT)[0][0] for f in futures] == [TABLE[i % 10] for i in range(500)]


def test_shared_inputs_live_until_delivery(lookup, held_callbacks):
    queue = inferq.Queue(lookup)
    index = np.array([4])
    alive = weakref.ref(index)
    request = queue.submit(index, share_inputs=True)
    del index
    assert alive() is not None
    held_callbacks.set()
    queue.wait_all(WAIT)
    assert alive() is None
    assert request.result()[0] == 40


def test_no_reference_is_leaked(lookup):
    index, data = np.array([1]), object()
    before = [sys.getrefcount(x) for x in (index, data, lookup)]
    queue = inferq.Queue(lookup)
    for share in (False, True):
        lookup(index)
        lookup.start(index, share_inputs=share)
        queue.submit(index, lambda *_: None, data, share)
        with pytest.raises(inferq.InvalidArgumentError):
            queue.submit({"wrong": index}, print, data, share)
    queue.wait_all(WAIT)
    del queue
    assert [sys.getrefcount(x) for x in (index, data, lookup)] == before


def test_each_request_completes_exactly_once(lookup):
    queue = inferq.Queue(lookup, depth=3)
    endings, threads = [], set()

    def record(outputs, number, error):
        endings.append((number, type(error) if error else outputs[0][0]))
        threads.add(threading.get_ident())

    def produce(numbers):
        for number in numbers:
            try:
                request = queue.submit([number % 11], record, number, timeout=number % 7 and WAIT)
            except inferq.TimedOutError:
                endings.append((number, inferq.TimedOutError))
                continue
            assert queue.outstanding <= queue.depth
            if number % 5 == 0:
                request.cancel()

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(produce, [range(first, 1200, 4) for first in range(4)]))
    queue.wait_all(WAIT)
    assert sorted(number for number, _ in endings) == list(range(1200))
    for number, ending in endings:
        allowed = [inferq.InvalidArgumentError if number % 11 == 10 else number % 11 * 10]
        allowed += [inferq.CancelledError] * (number % 5 == 0)
        allowed += [inferq.TimedOutError] * (number % 7 == 0)
        assert ending in allowed
    assert len(threads) == 1


def test_a_full_queue_waits_for_a_callback(lookup, held_callbacks):
    queue = inferq.Queue(lookup, depth=1)
    queue.submit([0])
    with pytest.raises(inferq.TimedOutError):
        queue.wait_all(timeout=0.01)
    producer = threading.Thread(target=queue.submit, args=([1],))
    producer.start()
    producer.join(0.05)
    assert producer.is_alive()
    held_callbacks.set()
    producer.join(WAIT)
    queue.wait_all(WAIT)


def test_callbacks_may_submit_past_the_depth(lookup):
    queue = inferq.Queue(lookup, depth=1)
    levels = []

    def branch(_outputs, level, _error):
        levels.append(level)
        for _ in range(2 if level < 5 else 0):
            queue.submit([0], branch, level + 1)

    queue.submit([0], branch, 0)
    queue.wait_all(WAIT)
    assert len(levels) == 2**6 - 1


def test_waiting_in_a_callback(lookup):
    queue = inferq.Queue(lookup)
    for wait in (queue.wait_all, lambda: lookup.submit([1]).result()):
        queue.submit([0], lambda _outputs, wait, _error: wait(), wait)
        with pytest.raises(inferq.WouldDeadlockError):
            queue.wait_all(WAIT)
    values = []
    queue.submit([0], lambda *_: values.extend([lookup([1]), *lookup.map([[2], [3]])]))
    queue.wait_all(WAIT)
    assert [outputs[0][0] for outputs in values] == [10, 20, 30]


def test_unhandled_errors_reach_wait_all_once(lookup):
    queue = inferq.Queue(lookup)
    queue.submit([0], lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        queue.wait_all(WAIT)
    queue.submit([10])
    with pytest.raises(inferq.InvalidArgumentError, match="out of data bounds"):
        queue.wait_all(WAIT)
    queue.submit([0])
    queue.wait_all(WAIT)


def test_an_error_that_nobody_waits_for_is_reported(lookup, monkeypatch):
    reported = concurrent.futures.Future()
    monkeypatch.setattr(sys, "unraisablehook", lambda report: reported.set_result(report.exc_type))
    inferq.Queue(lookup).submit([0], lambda *_: 1 / 0)
    gc.collect()
    assert reported.result(WAIT) is ZeroDivisionError


def test_timeout_cancel_and_token(slow):
    model, x = slow
    with pytest.raises(inferq.TimedOutError):
        model.submit(x, timeout=0.01).result(WAIT)
    with pytest.raises(inferq.TimedOutError):
        model.run(x, timeout=0)
    future = model.submit(x)
    with pytest.raises(inferq.TimedOutError, match="waiting"):
        future.request.result(timeout=0.01)
    assert future.cancel()
    assert concurrent.futures.wait([future], WAIT).done == {future}
    with pytest.raises(inferq.CancelledError):
        future.request.result()
    # The timer can fire only because the run releases the GIL.
    token = inferq.Token()
    threading.Timer(0.01, setattr, (token, "cancelled", True)).start()
    with pytest.raises(inferq.CancelledError):
        model.run(x, token=token)


def test_asyncio(lookup, slow):
    async def main():
        results = await asyncio.gather(*(lookup.submit([i]) for i in range(10)))
        assert [outputs[0][0] for outputs in results] == list(TABLE)
        with pytest.raises(inferq.InvalidArgumentError):
            await lookup.submit([10])
        future = slow[0].submit(slow[1])
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(future, 0.01)
        return future

    with pytest.raises(inferq.CancelledError):
        asyncio.run(main()).request.result(WAIT)


def test_map_is_ordered_and_bounded(lookup):
    source = itertools.count()
    results = lookup.map(([i % 10] for i in source), depth=4)
    assert [outputs[0][0] for outputs in itertools.islice(results, 30)] == list(TABLE) * 3
    assert next(source) <= 30 + 4


@pytest.mark.parametrize("bad", [[10], [1, 2]])
def test_map_gives_the_results_before_an_error(lookup, bad):
    results = lookup.map([[1], [2], bad, [3]])
    assert [next(results)[0][0] for _ in range(2)] == [10, 20]
    with pytest.raises(inferq.InvalidArgumentError):
        next(results)


def test_profile(pair):
    steps = pair.profile((X, X))
    assert len(steps) >= 1
    assert all(step.kind and step.seconds >= 0 for step in steps)
