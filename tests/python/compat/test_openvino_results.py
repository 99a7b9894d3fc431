"""Results that reach the program without a copy or a callback, on inferq and on OpenVINO."""

import threading

import numpy as np
import pytest

import inferq.openvino
from openvino_support import compile_f32, ov, random, relu_model

__all__ = ["ov"]

LARGE = 1 << 19


def run(request, x):
    request.start_async(x, share_inputs=True)
    request.wait()


def test_a_view_of_a_large_result_sees_the_next(ov):
    request = compile_f32(ov, relu_model(ov, [-1])).create_infer_request()
    run(request, random(LARGE))
    view = request.get_output_tensor().data[:10]
    run(request, np.ones(100, np.float32))
    assert (view == 1).all()
    del view
    tensor = request.get_output_tensor()
    for x in (random(LARGE, seed=1), random(5), random(LARGE, seed=2)):
        run(request, x)
        np.testing.assert_array_equal(tensor.data, np.maximum(x, 0))


def test_a_result_that_nobody_views_is_not_copied():
    ov = inferq.openvino
    request = compile_f32(ov, relu_model(ov, [-1])).create_infer_request()
    addresses = []
    for _ in range(2):
        run(request, random(LARGE))
        addresses.append(request._newest[1].result()[0].ctypes.data)
        assert request.get_output_tensor().data.ctypes.data == addresses[-1]


def test_a_set_tensor_may_be_the_input_too(ov):
    data = ov.opset13.parameter([10], np.float32)
    model = ov.Model(ov.opset13.add(data, np.float32(1)), [data])
    request, array = compile_f32(ov, model).create_infer_request(), np.zeros(10, np.float32)
    tensor = ov.Tensor(array, shared_memory=True)
    request.set_input_tensor(tensor)
    request.set_output_tensor(tensor)
    first = request.infer()[0]
    request.start_async()
    request.wait()
    assert (first.tolist(), array.tolist()) == ([1] * 10, [2] * 10)


def test_several_threads_may_wait_for_a_run_without_a_callback(ov):
    request = compile_f32(ov, relu_model(ov, [-1])).create_infer_request()
    for seed in range(10):
        x = random(LARGE, seed=seed)
        request.start_async(x)
        threads = [threading.Thread(target=request.wait) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        np.testing.assert_array_equal(request.get_output_tensor().data, np.maximum(x, 0))


@pytest.mark.parametrize(("asked", "used"), [("u8", "u8"), ("f16", "f16"), ("bf16", "f32")])
def test_the_rounding_in_effect_is_reported(asked, used):
    ov = inferq.openvino
    config = {"KV_CACHE_PRECISION": asked, "DYNAMIC_QUANTIZATION_GROUP_SIZE": 2**64 - 1}
    compiled, plain = compile_f32(ov, relu_model(ov), **config), compile_f32(ov, relu_model(ov))
    assert [compiled.get_property(key) for key in config] == [ov.Type[used], 2**64 - 1]
    assert [plain.get_property(key) for key in config] == [ov.Type.f32, 0]
