"""What a model takes of the machine: memory for its weights and scratch, and the pool's cores."""

import ctypes.util
import gc
import os

import numpy as np
import pytest
from onnx.helper import make_node

import inferq
from programs import run_python
from support import assert_same, make_model, run_onnxruntime

WIDTH = 256
USERS = 6


def floats(*shape):
    return (np.random.default_rng(shape).standard_normal(shape) / 20).astype(np.float32)


def levels(*shape):
    return np.random.default_rng(shape).integers(-50, 50, shape).astype(np.int8)


def load_and_weigh(source):
    """The model, and the bytes that it is charged."""
    gc.collect()
    inferq.set_memory_limit(None)  # This also gives back what was being kept.
    before = inferq.memory_held()
    model = inferq.load(source)
    return model, inferq.memory_held() - before


def stack(layer, constants, x, count):
    """Repeats a layer from "in" to "out", with the same constants and a bias of its own."""
    nodes, constants = [], dict(constants)
    for i in range(count):
        own = {"in": f"x{i}", "": ""} | {name: name for name in constants}
        constants[f"bias{i}"] = np.full((x.shape[1],) + (1,) * (x.ndim - 2), i / 8, np.float32)
        own["bias"] = f"bias{i}"
        for op, inputs, outputs, attributes in [*layer, ("Add", "out bias", "sum", {})]:
            names = [[own.get(n, f"{n}{i}") for n in s.split(" ")] for s in (inputs, outputs)]
            nodes.append(make_node(op, *names, **attributes))
        nodes.append(make_node("Tanh", [f"sum{i}"], [f"x{i + 1}"]))
    return make_model(nodes, {"x0": x}, [f"x{count}"], constants)


ROWS = floats(3, WIDTH)
MATRIX = {"w": floats(WIDTH, WIDTH)}
QUANTIZED = {"w": levels(WIDTH, WIDTH), "s": abs(floats(WIDTH)) / 10}
PRODUCT = ("MatMul", "in d", "out", {})
SHARED_LAYERS = {
    "product": ([("MatMul", "in w", "out", {})], MATRIX, ROWS),
    "transposed": ([("Gemm", "in w", "out", {"transB": 1})], MATRIX, ROWS),
    "f16": ([("Cast", "w", "d", {"to": 1}), PRODUCT], {"w": MATRIX["w"].astype(np.float16)}, ROWS),
    "8 bits": ([("DequantizeLinear", "w s", "d", {}), PRODUCT], QUANTIZED, ROWS),
    "8 bits by Cast": (
        [("Cast", "w", "c", {"to": 1}), ("Mul", "c s", "d", {}), PRODUCT],
        QUANTIZED,
        ROWS,
    ),
    "4 bits": (
        [
            (
                "MatMulNBits",
                "in w s",
                "out",
                {"domain": "com.microsoft", "K": WIDTH, "N": WIDTH, "bits": 4, "block_size": 32},
            )
        ],
        {"w": levels(WIDTH, 8, 16).view(np.uint8), "s": floats(WIDTH * 8) / 5},
        ROWS,
    ),
    "int8": (
        [
            ("QuantizeLinear", "in step zero", "q", {}),
            ("DequantizeLinear", "q step zero", "a", {}),
            ("DequantizeLinear", "w s", "d", {}),
            ("MatMul", "a d", "out", {}),
        ],
        # Coarse enough that no value is near a tie between two levels.
        QUANTIZED | {"step": np.float32(1), "zero": np.uint8(128)},
        ROWS * 100,
    ),
    "pointwise": (
        [("Conv", "in w", "out", {})],
        {"w": floats(WIDTH, WIDTH, 1, 1)},
        floats(1, WIDTH, 2, 2),
    ),
    "winograd": (
        [("Conv", "in w", "out", {"pads": [1] * 4})],
        {"w": floats(64, 64, 3, 3)},
        floats(1, 64, 48, 48),
    ),
    "line winograd": (
        [("Conv", "in w", "out", {"pads": [1] * 2})],
        {"w": floats(128, 128, 3)},
        floats(1, 128, 200),
    ),
    "recurrent": (
        [("GRU", "in w r", " out", {"hidden_size": 128})],
        {"w": floats(1, 384, 128), "r": floats(1, 384, 128)[:, ::-1]},
        floats(1, 2, 128),
    ),
}


@pytest.mark.parametrize("name", SHARED_LAYERS)
def test_shared_weights_exist_once(name):
    layer, constants, x = SHARED_LAYERS[name]
    alone = load_and_weigh(stack(layer, constants, x, 1))[1]
    source = stack(layer, constants, x, USERS)
    model, held = load_and_weigh(source)
    assert 0 < held < 1.5 * alone
    assert_same(list(model(x)), run_onnxruntime(source, {"x0": x}), atol=1e-4)


def test_weights_that_differ_in_one_element_or_in_their_scales_stay_apart():
    other = QUANTIZED["w"].copy()
    other[100, 101] += 1
    constants = QUANTIZED | {"other": other, "t": QUANTIZED["s"][::-1]}
    nodes = []
    for i, operands in enumerate([("w", "s"), ("other", "s"), ("w", "t")]):
        nodes.append(make_node("DequantizeLinear", operands, [f"d{i}"]))
        nodes.append(make_node("MatMul", ["x", f"d{i}"], [f"y{i}"]))
    x = {"x": np.eye(WIDTH, dtype=np.float32)}
    source = make_model(nodes, x, ["y0", "y1", "y2"], constants)
    assert_same(list(inferq.load(source)(x)), run_onnxruntime(source, x), atol=1e-6)


@pytest.mark.parametrize("op", ["MatMul", "Add"])
@pytest.mark.parametrize("width", [256, 1024, 2048])
def test_weights_are_charged_for_their_size(op, width):
    weights = floats(width, width)
    source = stack([(op, "in w", "out", {})], {"w": weights}, floats(1, width), 1)
    assert weights.nbytes <= load_and_weigh(source)[1] <= weights.nbytes + (80 << 10)


def test_a_requests_memory_does_not_grow_with_the_pool(monkeypatch):
    """Its product packs panels in scratch memory, and has work for many threads."""
    x = {"x": floats(1024, 1024)}
    source = make_model([make_node("MatMul", ["x", "x"], ["y"])], x, ["y"])
    program = f"""
import numpy, inferq
result = inferq.load({source!r})(numpy.ones((1024, 1024), numpy.float32))[0]
assert (result == 1024).all()
print(inferq.memory_held())
"""
    held = set()
    for threads in "1", "128":
        monkeypatch.setenv("INFERQ_THREADS", threads)
        held.add(int(run_python("-c", program)[0]))
    assert len(held) == 1


CPUS = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []

POOL_BESIDE_OPENMP = """
import ctypes, glob, os
{before}
ctypes.CDLL({library!r}).omp_get_num_places()
{after}
pinned = os.sched_getaffinity(0)
import inferq
inferq.load({source!r}).submit([1.0]).result()
assert len(pinned) == 1 and os.sched_getaffinity(0) == pinned
workers = [int(path.split("/")[4]) for path in glob.glob("/proc/self/task/*/comm")
           if open(path).read() == "inferq-worker\\n"]
assert len(workers) == inferq.thread_count()
print(len(workers), {{tuple(sorted(os.sched_getaffinity(worker))) for worker in workers}})
"""


@pytest.mark.skipif(len(CPUS) < 2, reason="one CPU cannot be narrowed")
@pytest.mark.parametrize("runtime", ["gomp", "omp"])
@pytest.mark.parametrize("choice", ["none", "taskset", "later"])
def test_the_pool_follows_the_programs_affinity_and_not_openmps(runtime, choice, monkeypatch):
    library = ctypes.util.find_library(runtime)
    if not library:
        pytest.skip(f"lib{runtime} is not installed")
    monkeypatch.delenv("INFERQ_THREADS", raising=False)
    usual = run_python("-c", "import inferq; print(inferq.thread_count())")[0].strip()
    monkeypatch.setenv("OMP_PROC_BIND", "true")
    monkeypatch.setenv("OMP_PLACES", "threads")
    narrow = f"os.sched_setaffinity(0, [{CPUS[-1]}])"
    program = POOL_BESIDE_OPENMP.format(
        before=narrow * (choice == "taskset"),
        after=narrow * (choice == "later"),
        library=library,
        source=make_model([make_node("Neg", ["x"], ["y"])], {"x": floats(1)}, ["y"]),
    )
    size, cpus = (usual, CPUS) if choice == "none" else (1, CPUS[-1:])
    assert run_python("-c", program)[0] == f"{size} {{{tuple(cpus)}}}\n"


@pytest.mark.parametrize("index", [4, -5])
def test_a_constant_index_is_checked_against_each_runs_size(index):
    x = floats(5, 3)
    nodes = [
        make_node("Gather", ["x", "i"], ["row"], name="pick"),
        make_node("Neg", ["row"], ["y"]),
    ]
    source = make_model(nodes, {"x": x}, ["y"], {"i": np.int64(index)}, shapes={"x": ["n", 3]})
    model = inferq.load(source)
    np.testing.assert_array_equal(model(x)[0], -x[index])
    for rows in 4, 0:
        with pytest.raises(inferq.InvalidArgumentError, match=f"pick.*{index}"):
            model(x[:rows])
