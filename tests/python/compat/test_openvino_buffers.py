"""A program's own tensors, and the order in which a queue on one stream ends its jobs."""

import numpy as np
import onnx
import pytest

from openvino_support import compile_f32, keep_for_peer, ov
from texts import parse

__all__ = ["ov"]


def negation(ov, shape="[N]"):
    text = f"g (float{shape} x) => (float{shape} y) {{ y = Neg(x) }}"
    return compile_f32(ov, ov.Core().read_model(parse(text)))


def filled(count, value):
    return np.full(count, value, np.float32)


def run(request, how, x):
    if how == "infer":
        request.infer(x)
    else:
        request.start_async(x)
        request.wait()


@pytest.mark.parametrize("how", ["infer", "start_async"])
def test_results_of_any_size_that_fits_reach_a_shared_buffer(ov, how):
    request = keep_for_peer(ov, negation(ov).create_infer_request())
    mine = filled(4, 0)
    tensor = ov.Tensor(mine, shared_memory=True)
    request.set_output_tensor(tensor)
    for count, expected in (2, [2, 2, 0, 0]), (3, [3, 3, 3, 0]), (1, [1, 3, 3, 0]), (4, [4] * 4):
        run(request, how, filled(count, -count))
        assert (mine.tolist(), list(tensor.shape)) == (expected, [count])
    with pytest.raises(RuntimeError, match="set new shape"):
        run(request, how, filled(5, -5))
    run(request, how, filled(2, -6))
    assert mine.tolist() == [6, 6, 4, 4]


def test_a_tensor_of_its_own_grows(ov):
    request = keep_for_peer(ov, negation(ov).create_infer_request())
    tensor = ov.Tensor(filled(4, 0))
    view = tensor.data
    request.set_output_tensor(tensor)
    request.infer(filled(2, -2))
    assert view.tolist() == [2, 2, 0, 0]
    request.infer(filled(6, -6))
    assert tensor.data.tolist() == [6] * 6


def test_a_shared_tensor_stays_in_its_array(ov):
    mine = np.arange(6, dtype=np.float32)
    tensor = ov.Tensor(mine, shared_memory=True)
    tensor.shape = [2]
    tensor.shape = [5]
    assert tensor.data.tolist() == [0, 1, 2, 3, 4]
    tensor.copy_from(filled(3, 7))
    ov.Tensor(filled(2, 8)).copy_to(tensor)
    assert mine.tolist() == [8, 8, 7, 3, 4, 5]
    with pytest.raises(RuntimeError, match="set new shape"):
        tensor.shape = [7]


def test_an_input_tensor_that_was_set_stays_in_use(ov):
    request = keep_for_peer(ov, negation(ov).create_infer_request())
    mine = filled(2, 0)
    request.set_input_tensor(ov.Tensor(mine, shared_memory=True))
    request.infer(filled(2, 1))
    assert mine.tolist() == [1, 1]
    mine[:] = 5
    assert request.infer()[0].tolist() == [-5, -5]
    request.infer(ov.Tensor(filled(2, 6)))
    request.infer(filled(2, 7))
    assert mine.tolist() == [5, 5]


@pytest.mark.parametrize(("shape", "expected"), [("[1]", [-2]), ("[1,1]", [[-2]]), ("[N]", [-2])])
def test_a_scalar_fills_an_input_of_one_element(ov, shape, expected):
    scalar = np.array(2, np.float32)
    assert negation(ov, shape)(scalar)[0].tolist() == expected
    assert negation(ov, shape).create_infer_request().infer({0: scalar})[0].tolist() == expected


def test_one_stream_ends_jobs_in_the_order_of_submission(ov):
    queue, calls = keep_for_peer(ov, ov.AsyncInferQueue(negation(ov), 3)), []
    queue.set_callback(
        lambda request, job: calls.append((job, request.results[request.model_outputs[0]][0]))
    )
    inputs = [filled(1 << 20, 0), filled(1, 1), filled(1, 2)]
    for job in range(60):
        assert queue.get_idle_request_id() == job % 3
        queue.start_async(inputs[job % 3], job)
    queue.wait_all()
    assert calls == [(job, -(job % 3)) for job in range(60)]
    assert queue.userdata == [57, 58, 59]


@pytest.mark.differs("each compiled model has a thread for its callbacks", run=False)
def test_a_callback_may_wait_for_a_later_slot_of_another_queue(ov):
    outer, inner, calls = ov.AsyncInferQueue(negation(ov)), ov.AsyncInferQueue(negation(ov), 2), []

    def feed_inner(*_):
        inner.start_async(filled(1 << 20, 0), 0)
        inner.start_async(filled(1, 1), 1)
        inner[1].wait()
        calls.append("waited")

    inner.set_callback(lambda request, job: calls.append(job))
    outer.set_callback(feed_inner)
    outer.start_async(filled(1, 0))
    outer.wait_all()
    assert calls == [0, 1, "waited"]


def test_weights_are_not_read_for_an_onnx_model(ov, tmp_path):
    model = onnx.load_from_string(parse("g (float[2] x) => (float[2] y) { y = Add(x, w) }"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(filled(2, 3), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    read = ov.Core().read_model(str(tmp_path / "m.onnx"), str(tmp_path / "m.bin"))
    assert compile_f32(ov, read)(filled(2, 1))[0].tolist() == [4, 4]
