"""inferq.ray on a real cluster. `make test-ray` runs these."""

import gc
import json
import re
import socket
import time
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import pyarrow
import pytest
import ray
from onnx import parser
from ray import serve
from ray.data.extensions import ArrowTensorArray

import inferq
import inferq.ray
from inferq.ray import _data

ROOT = Path(__file__).parents[2]
DEMO = ROOT / "demo"
DIGITS = DEMO / "digits.onnx"
IMAGES = np.load(DEMO / "images.npy")
WAIT = 120

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Ray's own


def model_of(text):
    return parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 21]> {text}'
    ).SerializeToString()


NEGATION = model_of("g (float[n, length] x) => (float[n, length] y) { y = Neg (x) }")


@pytest.fixture(scope="module")
def expected():
    model = inferq.load(DIGITS)
    return np.concatenate([model(image[None])["probabilities"] for image in IMAGES])


def find_actors(name):
    """The live ones, by node, each with the kernel's count of the engine's workers."""
    found = {}
    for actor in ray._private.state.actors().values():
        if actor["State"] == "ALIVE" and name in actor["ActorClassName"]:
            threads = Path(f"/proc/{actor['Pid']}/task").glob("*/comm")
            workers = [path.read_text() for path in threads].count("inferq-worker\n")
            found[actor["Address"]["NodeID"]] = workers
    return found


def test_every_row_comes_out_once_though_a_node_is_lost(cluster, second_node, expected):
    ids = np.arange(30_000)
    blocks = [
        pyarrow.table(
            {"id": part, "image": ArrowTensorArray.from_numpy(IMAGES[part % len(IMAGES)])}
        )
        for part in np.split(ids, 100)
    ]
    # An actor takes a whole node, so there is one on each.
    results = inferq.ray.map_rows(
        ray.data.from_arrow(blocks), DIGITS, num_cpus=3, compute=ray.data.ActorPoolStrategy(size=2)
    )
    batches, lost_at = [], None
    for batch in results.iter_batches(batch_size=None, prefetch_batches=0):
        batches.append({name: column.copy() for name, column in batch.items()})
        # Once both have workers, both have run rows.
        if lost_at is None and list(find_actors("Inference").values()) == [3, 3]:
            cluster.remove_node(second_node, allow_graceful=False)
            lost_at = len(batches)
    assert lost_at is not None and lost_at < len(blocks) / 2
    assert list(batches[0]) == ["id", "probabilities"]
    seen, values = (np.concatenate([batch[name] for batch in batches]) for name in batches[0])
    np.testing.assert_array_equal(np.sort(seen), ids)
    np.testing.assert_array_equal(values, expected[seen % len(IMAGES)])


def test_rows_of_different_lengths(cluster):
    rows = [{"x": np.arange(length, dtype=np.float32)} for length in (1, 5, 2, 2, 9)]
    dataset = ray.data.from_items(rows, override_num_blocks=1)
    results = inferq.ray.map_rows(dataset, NEGATION, keep_inputs=True).take_all()
    assert [len(row["y"]) for row in results] == [1, 5, 2, 2, 9]
    for row in results:
        np.testing.assert_array_equal(row["y"], -row["x"])


@pytest.fixture
def stage(monkeypatch):
    """Makes the stage's actor in this process."""
    monkeypatch.setattr(_data, "load_in_actor", inferq.load)
    return _data.Inference


def test_the_last_request_takes_the_rows_that_are_left(stage):
    x = np.arange(14, dtype=np.float32).reshape(7, 2)
    np.testing.assert_array_equal(stage(NEGATION, 3, False)({"x": x})["y"], -x)


def test_the_stage_names_mistakes(stage):
    x = np.ones((2, 3), np.float32)
    total = model_of("g (float[n, 3] x) => (float y) { y = ReduceSum <keepdims = 0> (x) }")
    for source, batch, message in (
        (NEGATION, {"z": x}, r"input 'x'; there are \['z'\]"),
        (NEGATION, {"x": x, "y": x}, "'y' would replace a column"),
        (NEGATION, {"x": x.astype("f8")}, "is f64 but the model takes f32"),
        (NEGATION, {"x": np.array([x[0], x[0, :2]], object)}, "differ in shape"),
        (total, {"x": x}, "first axis must be the rows of a request, here 2"),
    ):
        with pytest.raises(inferq.InvalidArgumentError, match=message):
            stage(source, 2, False)(batch)


@pytest.fixture
def address(cluster):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": port})
    yield f"http://127.0.0.1:{port}/"
    serve.shutdown()


def post(address, body):
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            address, body, WAIT
        )
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, json.load(response)


def test_serving(address, expected):
    handle = serve.run(inferq.ray.application(DIGITS, num_cpus=3))
    responses = [handle.remote({"image": image[None]}) for image in IMAGES[:100]]
    values = [response.result(timeout_s=WAIT)["probabilities"] for response in responses]
    np.testing.assert_array_equal(np.concatenate(values), expected[:100])
    assert handle.statistics.remote().result(timeout_s=WAIT)["succeeded"] == 100
    assert list(find_actors("ServeReplica").values()) == [3]
    with pytest.raises(inferq.InvalidArgumentError, match='no input "picture"'):
        handle.remote({"picture": IMAGES[:1]}).result(timeout_s=WAIT)

    for body, message in (
        (b"{", "not JSON"),
        (b"[]", "JSON object"),
        (b'{"image": [1, 2]}', '"image" is [2]'),
        (b'{"image": ["a"]}', 'input "image"'),
        (b'{"image": null}', 'input "image"'),
    ):
        status, answer = post(address, body)
        assert status == 400
        assert message in answer["error"]
    status, answer = post(address, json.dumps({"image": IMAGES[:1].tolist()}).encode())
    assert (status, answer) == (200, {"probabilities": expected[:1].tolist()})


def test_cancelling_a_request_ends_its_run(address):
    endless = model_of("""g (float x) => (float y) {
        yes = Constant <value = bool {1}> ()
        y = Loop ("", yes, x) <body = turn (int64 i, bool go, float v) => (bool on, float w) {
            on = Identity (go)
            w = Neg (v)
        }>
    }""")
    handle = serve.run(inferq.ray.application(endless))

    def wait_for(key, count):
        deadline = time.monotonic() + WAIT
        while handle.statistics.remote().result(timeout_s=WAIT)[key] != count:
            assert time.monotonic() < deadline
            time.sleep(0.05)

    # The replica has one worker, so the second waits.
    responses = [handle.remote(1.0) for _ in range(2)]
    wait_for("waiting", 1)
    for response in responses:
        response.cancel()
    wait_for("cancelled", 2)


def test_the_manuals_samples(address, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    samples = re.findall(r"```python cluster\n(.*?)```", Path("docs/ray.md").read_text(), re.DOTALL)
    for sample in samples:
        exec(sample, {})
        gc.collect()  # A dataset may hold CPUs.
    labels = np.load(DEMO / "labels.npy")
    lines = capsys.readouterr().out.splitlines()
    rows = [tuple(map(int, line.split())) for line in lines if re.fullmatch(r"\d+ \d", line)]
    assert len(rows) == 3
    assert all(digit == labels[number] for number, digit in rows)
    assert str(labels[0]) in lines
