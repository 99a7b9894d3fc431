"""IR's RandomUniform draws OpenVINO's numbers."""

import numpy as np
import pytest

import inferq
from ir_support import openvino, ops
from support import DEVICES, assert_same


@pytest.mark.parametrize("alignment", ["tensorflow", "pytorch"])
@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
@pytest.mark.parametrize("seeds", [(1, 2), (0, 7), (2**40 + 5, 0)])
def test_runs_follow_openvino(static_ir, alignment, dtype, seeds):
    name = openvino.Type(dtype).get_type_name()
    shape = static_ir.given(np.int64([0, 0]))
    path = static_ir.save(ops.random_uniform(shape, dtype(-3), dtype(900), name, *seeds, alignment))
    peer = openvino.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    models = [inferq.load(path, device=device) for device in DEVICES]
    for sizes in np.int64([[3, 5], [3, 5], [50, 27], [1, 1]]):
        expected = [peer(sizes)[0]]
        for model in models:
            assert_same([model(sizes)[0]], expected, rtol=1e-6, atol=1e-4)


def test_integers_cover_a_range_of_more_than_32_bits(static_ir):
    shape = static_ir.given(np.int64([4000]))
    path = static_ir.save(ops.random_uniform(shape, np.int64(0), np.int64(2**50), "i64", 1, 2))
    counts = np.bincount(inferq.load(path)(static_ir.inputs)[0] >> 48)
    np.testing.assert_allclose(counts, [1000] * 4, rtol=0.15)
