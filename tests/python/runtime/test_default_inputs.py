"""Inputs that have default values, and scalars that are fed with axes."""

import copy
import gc
import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import inferq
from command_support import COMMAND
from programs import run_python
from support import assert_same, run_onnxruntime
from texts import check_runs, parse

X = np.arange(6, dtype=np.float32)
# The defaults decide a shape and a branch, and one is an output that no node reads.
MODEL = parse("""g (float[1] gain = {2}, float[6] x, int64[2] shape = {2, 3}, bool flip = {0},
                    int64[2] spare = {7, 8}) => (float[?,?] y, int64[2] spare) {
    scaled = Mul(x, gain)
    shaped = Reshape(scaled, shape)
    y = If(flip) <then_branch = a () => (float[?,?] z) { z = Neg(shaped) },
                  else_branch = b () => (float[?,?] z) { z = Mul(shaped, gain) }>
}""")
OTHERS = {
    "gain": np.float32([np.inf]),
    "shape": np.array([6, 1]),
    "flip": np.array(True),
    "spare": np.array([1, 2]),
}
FEEDS = [
    {**{name: OTHERS[name] for name in names}, "x": X + 1}
    for count in range(len(OTHERS) + 1)
    for names in itertools.combinations(OTHERS, count)
]


def layer(width, ir_version=8, listed=True):
    """y = x @ w + b, in which w is twice the identity. Old exporters list both as inputs."""
    model = onnx.load_from_string(
        parse(f"""g (float[N,{width}] x, float[{width},{width}] w, float[1] b) => (float[N,?] y) {{
            p = MatMul(x, w)  y = Add(p, b) }}""")
    )
    model.ir_version = ir_version
    for name, value in ("w", 2 * np.eye(width)), ("b", np.ones(1)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(value.astype("f4"), name))
    if not listed:
        del model.graph.input[1:]
    return model


def feed_bias(model):
    width = model.inputs[0].shape[1]
    return model(x=np.ones((1, width), np.float32), b=[5])[0][0, 0]


def variant_count():
    return inferq.metrics().count("\ninferq_weight_bytes{")


def test_every_choice_of_defaults_gives_the_peers_results():
    check_runs(MODEL, *FEEDS, *FEEDS[::-1])


@pytest.mark.parametrize("device", ["cpu", "cpu,reference", "cpu(isolate=1)", "ort:cpu"])
def test_queued_requests_keep_their_own_defaults(device):
    feeds = (FEEDS if device == "cpu" else FEEDS[:3] + FEEDS[-1:]) * 3
    model = inferq.load(MODEL, device)
    assert [port.name for port in model.inputs] == ["x"]
    assert [port.name for port in model.default_inputs] == list(OTHERS)
    futures = [model.submit(feed) for feed in feeds]
    assert_same(list(model(feeds[-1])), run_onnxruntime(MODEL, feeds[-1]))
    assert model.statistics()["succeeded"] >= 1
    del model
    for feed, future in zip(feeds, futures, strict=True):
        assert_same(list(future.result()), run_onnxruntime(MODEL, feed))


def test_requests_of_different_variants_do_not_share_a_lockstep():
    model = inferq.load(layer(600).SerializeToString())
    x = np.ones((1, 600), np.float32)
    feeds = [{"x": x, "b": [i]} if i % 3 else {"x": x} for i in range(60)]
    results = [outputs[0][0, 0] for outputs in model.map(feeds, depth=60)]
    assert results == [2 + (i if i % 3 else 1) for i in range(60)]


def test_a_variant_is_compiled_once_and_only_the_recent_ones_stay():
    gc.collect()
    before = variant_count()
    model = inferq.load(MODEL)
    model(X)
    assert variant_count() == before + 1
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda gain: model(X, gain=[gain]), range(32)))
    assert variant_count() == before + 2
    for feed in FEEDS:
        model(feed)
    assert variant_count() == before + 9
    model.close()
    assert variant_count() == before


# In a process of its own, where no earlier test's memory expires meanwhile.
COST_OF_LOADING = """
import ctypes, os, sys, inferq, numpy as np

def open_files():
    if sys.platform != "win32":
        return len(os.listdir("/proc/self/fd"))
    # Wine's GetProcessHandleCount gives 0.
    is_open, flags = ctypes.windll.kernel32.GetHandleInformation, ctypes.byref(ctypes.c_ulong())
    return sum(bool(is_open(ctypes.c_void_p(handle), flags)) for handle in range(4, 4096, 4))

data, before = open(sys.argv[1], "rb").read(), open_files()
model = inferq.load(data)
print(inferq.memory_held(), open_files() - before)
print([step.kind for step in model.profile(np.ones((1, 600), np.float32))])
"""


def test_defaults_that_are_not_fed_cost_nothing(tmp_path):
    def cost(listed):
        onnx.save(layer(600, listed=listed), tmp_path / "model.onnx")
        return run_python("-c", COST_OF_LOADING, tmp_path / "model.onnx")[0]

    assert cost(listed=True) == cost(listed=False)


def test_a_profile_shows_the_variants_steps():
    model, x = inferq.load(layer(8).SerializeToString()), np.ones((1, 8), np.float32)
    assert model.profile({"x": x, "b": [1]})[0].kind == model.profile(x)[0].kind == "matmul"
    assert model.profile({"x": x, "w": np.eye(8, dtype="f4")})[0].kind == "batched matmul"


def test_before_ir_version_4_they_are_constants():
    model = inferq.load(layer(4, ir_version=3).SerializeToString())
    assert model.default_inputs == ()
    with pytest.raises(inferq.InvalidArgumentError, match='no input "b"'):
        feed_bias(model)


def test_wrong_feeds_are_named():
    model = inferq.load(MODEL)
    for feed, message in [
        ({"gain": [1]}, '"x" is missing'),
        ({"x": X, "gain": [1], "loss": [1]}, 'no input "loss"'),
        ({"x": X, "gain": X}, r'"gain" is \[6\] but the model takes \[1\]'),
        ({"x": X, "gain": np.ones(1)}, '"gain" is f64'),
    ]:
        with pytest.raises(inferq.InvalidArgumentError, match=message):
            model(feed)
    with pytest.raises(inferq.InvalidArgumentError, match="2 inputs were given"):
        model(X, OTHERS["gain"])
    assert_same(list(model(X, gain=None)), list(model(X)))


def test_a_default_of_strings():
    model = inferq.load(
        parse(
            'g (string[1] x, string[1] end = {"!"}) => (string[1] y) { y = StringConcat(x, end) }'
        )
    )
    assert model(["a"])[0].tolist() == ["a!"]
    assert model.submit({"x": ["a"], "end": ["?"]}).result()[0].tolist() == ["a?"]


@pytest.mark.parametrize("width", [4, 300])
def test_the_source_may_be_gone(tmp_path, width):
    path = tmp_path / "model.onnx"
    onnx.save(layer(width), path)
    buffer = bytearray(path.read_bytes())
    models = [inferq.load(path), inferq._core.Model(buffer), inferq._core.Model(bytes(buffer))]
    with inferq.load(bytes(buffer)) as closed:
        models.append(copy.copy(closed))
    buffer[:] = bytes(len(buffer))
    (tmp_path / "other").write_bytes(buffer)
    (tmp_path / "other").replace(path)
    assert [feed_bias(model) for model in models] == [7] * 4


def test_changed_files_never_give_other_weights(tmp_path):
    onnx.save(layer(4), tmp_path / "small")
    onnx.save(layer(300), tmp_path / "large")
    onnx.save(layer(300), tmp_path / "split", save_as_external_data=True, location="data")
    small, large, split = (inferq.load(tmp_path / name) for name in ("small", "large", "split"))
    assert feed_bias(inferq.load(tmp_path / "split")) == 7
    for name in "small", "large", "data":
        (tmp_path / name).write_bytes(bytes((tmp_path / name).stat().st_size + 1))
    assert feed_bias(small) == 7
    for model in large, split:
        if model is large and sys.platform == "win32":  # where a copy is kept
            assert feed_bias(model) == 7
        else:
            with pytest.raises(inferq.NotFoundError, match="since the model was loaded"):
                feed_bias(model)
        assert model(np.ones((1, 300), np.float32))[0][0, 0] == 3


def test_the_command_feeds_a_default(tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL)
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "gain.npy", np.float32([3]))
    arguments = "model.onnx", "x=x.npy", "gain=gain.npy"
    subprocess.run([COMMAND, "run", *arguments, "-o", "out"], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "out/y.npy"), 9 * X.reshape(2, 3))
    report = subprocess.check_output(
        [COMMAND, "bench", *arguments, "--count", "2", "--json"], cwd=tmp_path
    )
    assert b"gain" in report


SCALARS = parse("""g (float[N] x, int64 rate, float step) => (float[N] y, float next, float total) {
    r = Cast<to = 1>(rate)
    y = Div(x, r)
    sum = Add(step, r)
    next = Identity(sum)
    total = ReduceSum<keepdims = 0>(y)
}""")


def test_a_scalar_may_have_axes_of_one():
    shapes = [((), ()), ((1,), ()), ((), (1,)), ((1,), (1,)), ((1, 1), ()), ((1,), (1, 1, 1))]
    feeds = [
        {"x": X, "rate": np.full(rate, 4), "step": np.full(step, 0.5, np.float32)}
        for rate, step in shapes
    ]
    check_runs(SCALARS, *feeds)
    for feed, outputs in zip(feeds, inferq.load(SCALARS).map(feeds), strict=True):
        assert_same(list(outputs), run_onnxruntime(SCALARS, feed))


@pytest.mark.parametrize("size", [0, 2])
def test_a_scalar_has_one_element(size):
    with pytest.raises(inferq.InvalidArgumentError, match=rf"is \[{size}\] but the model takes"):
        inferq.load(SCALARS)(X, np.ones(size, np.int64), 1)
