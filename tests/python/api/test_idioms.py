"""The native API among Python's own habits: with, await, pickle, logging and foreign tensors."""

import asyncio
import concurrent.futures
import copy
import gc
import logging
import multiprocessing
import pickle
import sys
import threading
import weakref
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from onnx.helper import make_node

import inferq
from programs import ROOT, run_python
from support import make_model, operator_model

WAIT = 30
X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)
NEGATION = make_model([make_node("Neg", ["x"], ["y"])], {"x": X}, ["y"])


@pytest.fixture
def negate():
    return inferq.load(NEGATION)


@pytest.fixture(scope="module")
def slow():
    """A model that takes far longer than any test waits, and its input."""
    x = np.eye(768, dtype=np.float32)
    nodes = [make_node("MatMul", [f"v{i}", "v0"], [f"v{i + 1}"]) for i in range(2000)]
    return inferq.load(make_model(nodes, {"v0": x}, ["v2000"])), x


# ---- with ----


def test_closing_frees_the_weights_and_refuses_every_use():
    weights = np.ones((3, 1 << 20), np.float32)
    weights[0, 1] = 0.1  # or they would be kept in 16 bits
    source = operator_model("MatMul", [X, weights], constant=[1])[0]
    with inferq.load(source) as model:
        queue = inferq.Queue(model)
        outputs = model(X)
        held = inferq.memory_held()
    assert inferq.memory_held() <= held - weights.nbytes
    assert outputs[0][0, 0] == X[0].sum()
    assert model.closed
    assert "closed" in repr(model)
    runs = (model, model.run, model.submit, model.profile, queue.submit)
    others = (model.statistics, model.devices, lambda: model.metadata, lambda: pickle.dumps(model))
    for use in (*(partial(run, X) for run in runs), *others, lambda: copy.copy(model)):
        with pytest.raises(inferq.InvalidArgumentError, match="closed"):
            use()
    model.close()


def test_runs_under_way_outlast_closing(negate):
    class Closer:
        def __array__(self, dtype=None, copy=None):
            negate.close()
            return X

    futures = [negate.submit(X) for _ in range(200)]
    requests = [negate.start(X) for _ in range(200)]
    np.testing.assert_array_equal(negate(Closer())[0], -X)
    for waitable in futures + requests:
        np.testing.assert_array_equal(waitable.result(WAIT)[0], -X)


def test_a_queues_block_waits_and_raises(negate):
    numbers = []
    with inferq.Queue(negate) as queue:
        for number in range(100):
            queue.submit(X, lambda _outputs, number, _error: numbers.append(number), number)
    assert sorted(numbers) == list(range(100))
    with pytest.raises(ZeroDivisionError), queue:
        queue.submit(X, lambda *_: 1 / 0)


def test_an_exception_cancels_that_queue_alone(slow):
    model, x = slow
    errors = []
    bystander = model.submit(x)
    with pytest.raises(KeyError), inferq.Queue(model, 3) as queue:
        for _ in range(3):
            queue.submit(x, lambda _outputs, _data, error: errors.append(type(error)))
        raise KeyError
    assert errors == [inferq.CancelledError] * 3
    assert bystander.cancel()


def test_reprs(negate):
    queue = inferq.Queue(negate, 2)
    request = queue.submit(X)
    queue.wait_all(WAIT)
    assert repr(negate) == "<inferq.Model from bytes on cpu, f32: x f32 (2, 3) -> y f32 (2, 3)>"
    assert repr(queue) == "<inferq.Queue of 'test': 0 outstanding, depth 2>"
    assert repr(request) == "<inferq.Request of 'test': done>"
    assert repr(inferq.Token()) == "<inferq.Token: not cancelled>"


# ---- await ----


def test_a_future_serves_tasks_and_threads_at_once(negate):
    async def main():
        for number in range(300):
            future = negate.submit(X + number)
            thread = asyncio.to_thread(future.result, WAIT)
            tasks = [asyncio.ensure_future(future) for _ in range(2)]
            first, *others = await asyncio.gather(*tasks, *([thread] if number % 2 else []))
            assert all(outputs is first for outputs in [*others, await future])
            assert future.done()
            np.testing.assert_array_equal(first[0], -X - number)
            if number % 2 == 0:
                thread.close()

    asyncio.run(asyncio.wait_for(main(), WAIT))


def test_loops_in_several_threads_each_get_their_own(negate):
    async def main(first):
        results = await asyncio.gather(*(negate.submit(X + i) for i in range(first, first + 500)))
        return [-outputs[0][1, 0] for outputs in results], weakref.ref(asyncio.get_running_loop())

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(lambda first: asyncio.run(main(first)), (0, 500, 1000)))
    assert [value for values, _ in answers for value in values] == list(range(1500))
    negate.submit(X).result(WAIT)
    gc.collect()
    assert [loop() for _, loop in answers] == [None] * 3


@pytest.mark.parametrize("through", ["task", "future"])
def test_cancelling_an_await_ends_the_run(slow, through):
    async def main():
        future = slow[0].submit(slow[1])
        task = asyncio.ensure_future(future)
        await asyncio.sleep(0.01)
        assert (task if through == "task" else future).cancel()
        await asyncio.wait([task], timeout=WAIT)
        assert task.cancelled()
        assert future.cancelled()
        with pytest.raises(inferq.CancelledError):
            future.request.result(WAIT)

    asyncio.run(main())


def test_a_result_for_a_closed_loop_is_dropped(negate, monkeypatch):
    reports, release = [], threading.Event()
    monkeypatch.setattr(sys, "unraisablehook", reports.append)
    negate.start(X, lambda *_: release.wait(WAIT)).cancel()
    loop = asyncio.new_event_loop()
    future = negate.submit(X)
    waiting = future.__await__()
    loop.call_soon(next, waiting, None)
    loop.run_until_complete(asyncio.sleep(0))
    loop.close()
    release.set()
    np.testing.assert_array_equal(future.result(WAIT)[0], -X)
    negate.submit(X).result(WAIT)
    assert reports == []


# ---- pickle ----


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_pools_of_processes(method, tmp_path, monkeypatch):
    (tmp_path / "negation.onnx").write_bytes(NEGATION)
    monkeypatch.chdir(tmp_path)
    from_path = inferq.load("negation.onnx", "reference", "bf16", threads=1)
    monkeypatch.chdir(ROOT)
    with multiprocessing.get_context(method).Pool(1) as pool:
        buffer = bytearray(NEGATION)
        from_bytes = inferq.load(buffer)
        buffer.clear()
        for model in (from_path, from_bytes):
            results = pool.map(model, [X + i for i in range(8)])
            np.testing.assert_array_equal([r["y"] for r in results], [-X - i for i in range(8)])
            assert pool.apply(repr, (model,)) == repr(model)
            # One model in the worker has served every task.
            assert pool.apply(inferq.Model.statistics, (model,))["runs"] == 8
        with pytest.raises(inferq.InvalidArgumentError, match="f64"):
            pool.apply(from_bytes, (X.astype("f8"),))


def test_an_ir_pickles_with_its_weights(tmp_path):
    import openvino

    source = operator_model("Add", [X, X * 2], constant=[1])[0]
    openvino.save_model(openvino.Core().read_model(source), tmp_path / "a.xml")
    weights = (tmp_path / "a.bin").rename(tmp_path / "elsewhere")
    for given in (weights, weights.read_bytes()):
        pickled = pickle.dumps(inferq.load(tmp_path / "a.xml", weights=given))
        np.testing.assert_array_equal(pickle.loads(pickled)(X)[0], X * 3)


def test_copies_are_closed_separately(negate):
    pickled = pickle.dumps(negate)
    for twin in (copy.copy(negate), copy.deepcopy(negate), pickle.loads(pickled)):
        with twin:
            twin(X)
    assert negate.statistics()["runs"] == 3
    negate.close()
    np.testing.assert_array_equal(pickle.loads(pickled)(X)[0], -X)


def test_outputs_and_ports_pickle(negate):
    outputs = pickle.loads(pickle.dumps(negate(X)))
    assert outputs.keys() == ("y",)
    np.testing.assert_array_equal(outputs["y"], -X)
    assert pickle.loads(pickle.dumps(negate.inputs[0])).dtype == np.float32


# ---- logging and importing ----


def test_loading_is_logged(caplog):
    with caplog.at_level(logging.INFO, "inferq"):
        inferq.load(ROOT / "demo" / "digits.onnx")
    assert "digits.onnx' on cpu, f32 in " in caplog.text


def test_a_stall_that_holds_the_gil_is_still_reported():
    sleep = "PyDLL('kernel32').Sleep(4000)" if sys.platform == "win32" else "PyDLL(None).sleep(4)"
    program = f"""
import ctypes, inferq, logging
logging.disable()
model = inferq.load({NEGATION!r})
inferq.set_watchdog(0.02)
with inferq.Queue(model) as queue:
    queue.submit({X.tolist()}, lambda *_: ctypes.{sleep})
"""
    assert "inferq: test: a callback has not returned" in run_python("-c", program)[1]


def test_importing_leaves_the_slow_modules_alone():
    program = "import sys, numpy; old = {*sys.modules}; import inferq; print(*{*sys.modules} - old)"
    imported = set(run_python("-c", program)[0].split())
    assert "inferq._core" in imported
    assert not imported & {"asyncio", "huggingface_hub", "importlib.abc", "multiprocessing", "ray"}


# ---- other libraries' tensors ----


def test_what_cannot_be_read_is_named(negate):
    class OnAnotherDevice:
        def __dlpack__(self, **_):
            raise BufferError("this memory is not the host's")

    for value, cause in ((OnAnotherDevice(), "not the host's"), ([[1], [2, 3]], "inhomogeneous")):
        with pytest.raises(inferq.InvalidArgumentError, match=f'input "x": .*{cause}'):
            negate(value)


def test_torch_tensors(negate):
    torch = pytest.importorskip("torch")
    x = torch.from_numpy(X)
    for tensor in (
        x,
        x.T.contiguous().T,
        x[0].expand(2, 3),
        torch.nn.Parameter(x) * 2,
        torch.complex(x, x).conj().imag,
    ):
        for outputs in (negate(tensor), negate.submit(tensor, share_inputs=True).result(WAIT)):
            assert torch.equal(torch.from_dlpack(outputs[0]), -tensor)
    halves = X.astype(ml_dtypes.bfloat16)
    model = inferq.load(operator_model("Identity", [halves.T])[0])
    tensor = x.bfloat16().requires_grad_().T
    np.testing.assert_array_equal(model(tensor)[0], halves.T, strict=True)
    for tensor, cause in (
        (x.bfloat16(), "is bf16 but the model takes f32"),
        (x.to("meta"), r"device meta; move it with \.cpu\(\)"),
        (x.to_sparse(), "to_dense"),
    ):
        with pytest.raises(inferq.InvalidArgumentError, match=f'input "x".*{cause}'):
            negate(tensor)
