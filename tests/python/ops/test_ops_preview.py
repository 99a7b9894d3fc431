"""The operators of ONNX's preview domains, against ONNX's reference."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from sampling import floats, pick
from support import DEVICES, assert_same, operator_model, run_inferq

OPTIMIZERS = [
    ("Adagrad", 1, {"decay_factor": 0.3, "epsilon": 0.01}),
    ("Adam", 2, {"alpha": 0.8, "beta": 0.7, "epsilon": 0.01, "norm_coefficient_post": 0.1}),
    ("Momentum", 1, {"alpha": 0.8, "beta": 0.7, "mode": "standard"}),
    ("Momentum", 1, {"alpha": 0.8, "beta": 0.7, "mode": "nesterov"}),
]


def check_with_reference(model, inputs):
    expected = [output.astype(np.float32) for output in ReferenceEvaluator(model).run(None, inputs)]
    for device in DEVICES:
        assert_same(run_inferq(model, inputs, device=device), expected)


@pytest.mark.parametrize("updates", [0, 1, 7])
@pytest.mark.parametrize(("op", "states", "options"), OPTIMIZERS)
def test_optimizers(rng, op, states, options, updates):
    shapes = [(3, 2), (5,)]
    lists = [floats(rng, *shape) for shape in shapes * 2]
    lists += [abs(floats(rng, *shape)) for shape in shapes * states]
    operands = [np.float32(0.1), np.int64(updates), *lists]
    options = options | {"norm_coefficient": 0.05, "domain": "ai.onnx.preview.training"}
    check_with_reference(*operator_model(op, operands, outputs=2 + 2 * states, **options))


@pytest.mark.parametrize("shared_heads", [1, 2, 4])
def test_flex_attention_with_open_sizes(rng, shared_heads):
    operands = [floats(rng, 2, 4, 3, 8), *floats(rng, 2, 2, shared_heads, 5, 8)]
    graph = "change (float[b,h,q,k] x) => (float[b,h,q,k] y) {{ y = {}(x) }}".format
    options = {
        "score_mod": onnx.parser.parse_graph(graph("Tanh")),
        "prob_mod": onnx.parser.parse_graph(graph("Sqrt")),
        "scale": pick(rng, None, 0.5),
        "domain": "ai.onnx.preview",
    }
    check_with_reference(*operator_model("FlexAttention", operands, dynamic=True, **options))
