"""AsyncInferQueue."""

import gc
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import inferq
from openvino_support import (
    PATIENCE_SECONDS,
    compile_f32,
    keep_for_peer,
    ov,
    relu_model,
    run_program,
    slow_model,
    tiny_bert_onnx,
)

__all__ = ["ov"]

EXAMPLE = Path(__file__).parents[3] / "examples" / "openvino_bert_throughput.py"


def make_queue(ov, jobs, callback=None):
    queue = keep_for_peer(ov, ov.AsyncInferQueue(compile_f32(ov, relu_model(ov)), jobs))
    if callback:
        queue.set_callback(callback)
    return queue


def test_a_queue_needs_a_compiled_model(ov):
    with pytest.raises(TypeError):
        ov.AsyncInferQueue(relu_model(ov))


def filled(value):
    return np.full(10, value, np.float32)


def submit(queue, values):
    for value in values:
        queue.start_async(inputs={"data": filled(value)}, userdata=value)


class Recorder(dict):
    """A callback that maps each job's user data to its result."""

    def __call__(self, request, userdata):
        self[userdata] = request.results[request.model_outputs[0]][0]

    def __bool__(self):
        return True

    def has_seen(self, values):
        return self == {value: value for value in values}


def test_every_job_calls_back_once_on_one_other_thread(ov):
    calls, active = [], []

    def callback(request, userdata):
        active.append(userdata)
        time.sleep(0.0002)
        result = next(iter(request.results.values()))[0]
        calls.append((userdata, result, len(active), request.latency > 0, threading.get_ident()))
        active.pop()

    queue = make_queue(ov, 4, callback)
    submit(queue, range(40))
    queue.wait_all()
    assert [call[:4] for call in sorted(calls)] == [(n, n, 1, True) for n in range(40)]
    assert len({call[4] for call in calls} - {threading.get_ident()}) == 1


@pytest.mark.differs("gives a callback a plain dict, keyed by port alone")
def test_a_callback_finds_results_by_position(ov):
    queue = make_queue(ov, 1, lambda request, found: found.append(request.results[0][0]))
    queue.start_async(filled(3), found := [])
    queue.wait_all()
    assert found == [3]


def test_slots_are_handed_out_in_turn(ov):
    queue = make_queue(ov, 3)
    assert (len(queue), queue.userdata) == (3, [None] * 3)
    for job, slot in enumerate([0, 1, 2, 0]):
        assert queue.get_idle_request_id() == queue.get_idle_request_id() == slot
        queue[slot].get_input_tensor().data[:] = job
        assert queue.start_async(userdata=job) is None
        queue[slot].wait()
    assert queue.userdata == [3, 1, 2]
    assert [request.results[0][0] for request in queue] == [3, 1, 2]


def test_a_slot_is_busy_until_its_callback_returns(ov):
    release = threading.Event()
    queue = make_queue(ov, 1, lambda *_: release.wait(PATIENCE_SECONDS))
    assert queue.is_ready()
    queue.start_async()
    assert not queue.is_ready()
    with ThreadPoolExecutor() as pool:
        blocked = pool.submit(queue.start_async)
        time.sleep(0.02)
        assert not blocked.done()
        release.set()
    assert queue[queue.get_idle_request_id()].wait_for(PATIENCE_SECONDS * 1000)
    queue.wait_all()
    assert queue.is_ready()
    assert queue[0].wait_for(0)


def test_the_callback_may_be_replaced_and_infer_skips_it(ov):
    first, second = Recorder(), Recorder()
    queue = make_queue(ov, 2, first)
    submit(queue, [1, 2])
    queue.wait_all()
    queue.set_callback(second)
    submit(queue, [3])
    queue.wait_all()
    assert queue[queue.get_idle_request_id()].infer(filled(9))[0][0] == 9
    assert first.has_seen([1, 2])
    assert second.has_seen([3])


def test_the_callback_cannot_be_replaced_during_a_run(ov):
    queue = keep_for_peer(ov, ov.AsyncInferQueue(compile_f32(ov, slow_model(ov)), jobs=1))
    queue.start_async(np.zeros((1024, 1024), np.float32))
    with pytest.raises(RuntimeError, match="Infer Request is busy"):
        queue.set_callback(print)
    queue[0].cancel()
    with pytest.raises(RuntimeError, match="Infer Request was canceled"):
        queue.wait_all()


def test_submitting_copies_and_casts_and_the_model_s_ports_are_keys(ov):
    compiled, results = compile_f32(ov, relu_model(ov)), {}
    queue = keep_for_peer(ov, ov.AsyncInferQueue(compiled, 4))
    queue.set_callback(lambda request, n: results.update({n: request.results[compiled.outputs[0]]}))
    pixels = np.zeros((10, 2), np.uint8)[:, 0]
    for value in range(20):
        pixels[:] = value
        queue.start_async({0: pixels}, value)
    queue.wait_all()
    assert {n: result.tolist() for n, result in results.items()} == {n: [n] * 10 for n in range(20)}


def test_an_input_view_still_feeds_a_slot_whose_callback_read_the_input(ov):
    seen = []
    queue = make_queue(ov, 1, lambda request, _: seen.append(request.get_input_tensor().data[0]))
    source = queue[0].get_input_tensor().data
    for value in (1, 2, 3):
        source[:] = value
        queue.start_async()
        queue.wait_all()
        assert queue[0].results[0][0] == value
    assert seen == [1, 2, 3]


def test_views_taken_outside_a_callback_stay_live(ov):
    queue = make_queue(ov, 1, lambda request, _: request.get_output_tensor().data)
    source, result = queue[0].get_input_tensor().data, queue[0].get_output_tensor().data
    for value in (1, 2):
        source[:] = value
        queue.start_async()
        queue.wait_all()
        assert result[0] == value


@pytest.mark.differs("overwrites them with the slot's next job")
@pytest.mark.parametrize("viewed_before", [False, True])
def test_arrays_taken_in_a_callback_are_never_overwritten(ov, viewed_before):
    kept = []

    def callback(request, _):
        kept.append([request.get_output_tensor().data[:], request.get_tensor("data").data])

    queue = make_queue(ov, 1, callback)
    for value in range(4):
        if viewed_before:
            assert len(queue[0].get_output_tensor().data) == len(queue[0].get_input_tensor().data)
        submit(queue, [value])
        queue.wait_all()
    assert np.array(kept)[:, :, 0].tolist() == [[value, value] for value in range(4)]


@pytest.mark.parametrize(
    ("callback", "kind", "text"),
    [
        (lambda request, _: request + 21, TypeError, r"unsupported operand type\(s\) for \+"),
        (lambda request, _: request.get_tensor("Unknown"), RuntimeError, "Unknown was not found"),
        (lambda *_: {}["key"], KeyError, "key"),
    ],
)
def test_a_callbacks_exception_keeps_its_type(ov, callback, kind, text):
    queue = make_queue(ov, 1, callback)
    queue.start_async()
    with pytest.raises(kind, match=text):
        queue.wait_all()


@pytest.mark.differs("keeps the exception for ever", run=False)
def test_is_ready_raises_a_callbacks_exception_once(ov):
    queue = make_queue(ov, 1, lambda *_: 1 / 0)
    queue.start_async()
    deadline = time.monotonic() + PATIENCE_SECONDS
    with pytest.raises(ZeroDivisionError):
        while time.monotonic() < deadline:
            queue.is_ready()
    queue.wait_all()
    assert queue.is_ready()


@pytest.mark.differs("aborts the process when it raises the exception again", run=False)
@pytest.mark.parametrize("call", ["wait_all", "get_idle_request_id", "start_async"])
def test_the_queue_works_after_an_exception(ov, call):
    queue = make_queue(ov, 1, lambda *_: 1 / 0)
    queue.start_async()
    with pytest.raises(ZeroDivisionError):
        getattr(queue, call)()
    queue.set_callback(recorder := Recorder())
    submit(queue, [1, 2])
    queue.wait_all()
    assert recorder.has_seen([1, 2])


def failing_queue(ov, recorder):
    """Its model reshapes any number of elements to ten."""
    data = ov.opset13.parameter([-1], name="data")
    model = ov.Model(ov.opset13.reshape(data, [2, 5], False), [data])
    queue = keep_for_peer(ov, ov.AsyncInferQueue(compile_f32(ov, model), 1))
    queue.set_callback(lambda request, userdata: recorder.append(userdata))
    return queue


def test_a_failed_run_skips_the_callback_and_reaches_the_waiter(ov):
    queue = failing_queue(ov, calls := [])
    queue.start_async(np.ones(7), "bad")
    with pytest.raises(RuntimeError):
        queue.wait_all()
    assert calls == []


@pytest.mark.differs("loses the slot, or repeats the error", run=False)
def test_no_failure_loses_a_slot(ov):
    queue = failing_queue(ov, calls := [])
    for inputs in (np.ones((2, 2)), {"Unknown": np.ones(10)}, np.ones(7)):
        with pytest.raises(RuntimeError):
            queue.start_async(inputs, "bad"), queue.wait_all()
        assert queue.is_ready()
    queue.start_async(np.ones(10), "good")
    queue.wait_all()
    assert calls == ["good"]


@pytest.mark.differs("may give two threads the same slot", run=False)
def test_several_producers(ov):
    queue = make_queue(ov, 2, recorder := Recorder())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda first: submit(queue, range(first, 400, 4)), range(4)))
    queue.wait_all()
    assert recorder.has_seen(range(400))


@pytest.mark.differs("deadlocks", run=False)
@pytest.mark.parametrize("call", ["wait_all", "get_idle_request_id"])
def test_a_callback_cannot_wait_for_its_own_queue(ov, call):
    queue = make_queue(ov, 1, lambda *_: getattr(queue, call)())
    queue.start_async()
    with pytest.raises(RuntimeError, match="would deadlock"):
        queue.wait_all()


@pytest.mark.differs("deadlocks when no slot is idle", run=False)
@pytest.mark.parametrize("jobs", [1, 3])
def test_a_callback_may_submit(ov, jobs):
    recorder = Recorder()

    def callback(request, value):
        submit(queue, [child for child in (2 * value, 2 * value + 1) if child < 32])
        recorder(request, value)

    queue = make_queue(ov, jobs, callback)
    submit(queue, [1])
    queue.wait_all()
    assert recorder.has_seen(range(1, 32))


def test_a_callback_may_feed_and_wait_for_another_queue(ov):
    second = make_queue(ov, 1, recorder := Recorder())

    def forward(_, value):
        submit(second, [2 * value, 2 * value + 1])
        if value % 3 == 0:
            second.wait_all()
            assert 2 * value + 1 in recorder

    first = make_queue(ov, 4, forward)
    submit(first, range(20))
    first.wait_all()
    second.wait_all()
    assert recorder.has_seen(range(40))


@pytest.mark.differs("may read an array that has been freed", run=False)
def test_shared_inputs_are_kept_alive(ov):
    queue = make_queue(ov, 4, recorder := Recorder())
    for value in range(50):
        queue.start_async(filled(value), value, share_inputs=True)
    queue.wait_all()
    assert recorder.has_seen(range(50))


@pytest.mark.differs("reads past its slots, and is corrupted by a handle", run=False)
def test_handles_cannot_corrupt_the_queue(ov):
    queue = make_queue(ov, 2, recorder := Recorder())
    with pytest.raises(IndexError):
        queue[2]
    with pytest.raises(RuntimeError, match="belongs to a queue"):
        queue[0].set_callback(print, None)
    queue[1].start_async(filled(5), 5)
    submit(queue, range(5))
    queue.wait_all()
    assert recorder.has_seen(range(6))


@pytest.mark.differs("sometimes deadlocks", run=False)
def test_a_discarded_queue_frees_what_it_held(ov):
    userdata = Recorder()
    reference = weakref.ref(userdata)
    queue = make_queue(ov, 2)
    queue.start_async(filled(1), userdata)
    queue.wait_all()
    del queue, userdata
    deadline = time.monotonic() + PATIENCE_SECONDS
    while reference() is not None and time.monotonic() < deadline:
        gc.collect()
    assert reference() is None


@pytest.mark.differs("sometimes deadlocks", run=False)
def test_exit_with_jobs_in_flight(ov):
    program = """
import inferq.openvino as ov
data = ov.opset13.parameter([100000])
queue = ov.AsyncInferQueue(ov.compile_model(ov.Model(ov.opset13.tanh(data), [data]), "CPU"), 4)
queue.set_callback(lambda request, userdata: request.results)
for _ in range(40):
    queue.start_async()
print("leaving")
"""
    assert run_program(ov, program) == "leaving\n"


def test_the_bert_examples_model_is_computed_in_int8():
    ones = np.ones((1, 32), np.int64)
    steps = inferq.load(tiny_bert_onnx()).profile((ones, ones, ones))
    assert "i8" in [step.arithmetic for step in steps]


@pytest.mark.parametrize("options", [["--length", "16"], ["--dynamic", "--length", "4", "9", "32"]])
def test_the_bert_example(ov, tmp_path, options):
    path = tmp_path / "bert.onnx"
    path.write_bytes(tiny_bert_onnx())
    output = run_program(ov, EXAMPLE.read_text(), str(path), "--requests", "30", *options)
    assert f"input_ids: i64 {'[1,?]' if '--dynamic' in options else '[1,16]'} [...]" in output
    assert "PERFORMANCE_HINT: THROUGHPUT" in output
    assert "30 requests" in output


def test_a_running_slot_holds_no_earlier_result():
    """Its run then writes into recycled memory, which is still in the cache."""
    import inferq.openvino as ov

    results, release = [], threading.Event()

    def record(request, _):
        results.append(weakref.ref(request.get_output_tensor()._array))

    queue, blocker = make_queue(ov, 1, record), make_queue(ov, 1, lambda *_: release.wait())
    submit(queue, [1])
    queue.wait_all()
    assert results[0]() is not None
    submit(blocker, [1])
    submit(queue, [2])
    is_dropped = results[0]() is None
    release.set()
    queue.wait_all()
    assert is_dropped


def test_a_held_output_tensor_keeps_its_result_while_the_next_runs(ov):
    request = compile_f32(ov, relu_model(ov)).create_infer_request()
    tensor = request.get_output_tensor()
    for _ in range(20):
        request.start_async(filled(3))
        request.wait()
    request.start_async(filled(3))
    seen = tensor.data.copy()
    request.wait()
    np.testing.assert_array_equal(seen, filled(3))
