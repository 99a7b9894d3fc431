"""The CUDA device in one process with PyTorch, on a real GPU."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx

import inferq

WIDTH = 64
LENGTHS = range(1, 200)
# A lane records a graph on a shape's fourth run.
RUNS = 6


def serve(model, weights):
    rng = np.random.default_rng(1)
    for length in LENGTHS:
        x = rng.integers(-4, 5, (length, WIDTH)).astype(np.float32)
        for _ in range(RUNS):
            np.testing.assert_array_equal(model(x)[0], np.maximum(x @ weights, 0))


def main():
    import torch

    weights = np.random.default_rng(0).integers(-4, 5, (WIDTH, WIDTH)).astype(np.float32)
    proto = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
        layer (float[N,{WIDTH}] x) => (float[N,{WIDTH}] y) {{ p = MatMul(x, w)  y = Relu(p) }}""")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    # Made first, so that it shows whether loading leaves PyTorch its context.
    counter = torch.zeros(1, dtype=torch.int64, device="cuda")
    model = inferq.load(proto.SerializeToString(), "cuda(lanes=1)")
    rounds = 0
    with ThreadPoolExecutor(1) as pool:
        served = pool.submit(serve, model, weights)
        while not served.done():
            counter += 1
            rounds += 1
            torch.cuda.synchronize()
        served.result()
    assert counter.item() == rounds > 0


def test_pytorch_may_synchronize_while_graphs_are_recorded():
    # In a process of its own, because the failure is a crash.
    subprocess.run([sys.executable, __file__], check=True, timeout=600)


if __name__ == "__main__":
    main()
