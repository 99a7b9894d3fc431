"""hf:// addresses, with the real client and a hub of the test's own on loopback."""

import hashlib
import http.server
import pickle
import sys
import threading
from urllib.parse import unquote

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import inferq
from support import make_model

client_settings = pytest.importorskip("huggingface_hub.constants")

X = np.arange(6, dtype=np.float32).reshape(2, 3)
FIRST, SECOND = "1" * 40, "2" * 40


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves /owner/repo/resolve/REVISION/FILE from the server's `commits`."""

    def do_HEAD(self):
        path = self.path.removeprefix(f"{self.server.kind}/owner/repo/resolve/")
        revision, _, file = path.partition("/")
        commit = self.server.branches.get(unquote(revision), revision)
        self.server.asked.append(unquote(file))
        body = self.server.commits.get(commit, {}).get(unquote(file))
        self.send_response(404 if body is None else 200)
        if body is None:
            known = commit in self.server.commits
            self.send_header("X-Error-Code", "EntryNotFound" if known else "RevisionNotFound")
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha1(body or b"").hexdigest())
        self.send_header("Content-Length", len(body or b""))
        self.end_headers()
        return body or b""

    def do_GET(self):
        self.wfile.write(self.do_HEAD())
        self.server.branches.update(self.server.moves)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.commits, server.branches, server.moves, server.asked = {}, {"main": FIRST}, {}, []
        server.kind = ""
        endpoint = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_ETAG_TIMEOUT": 60,
            "HF_HUB_DISABLE_SYMLINKS": sys.platform == "win32",  # Wine only pretends to make them
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }.items():
            monkeypatch.setattr(client_settings, name, value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def adder(offset, *locations):
    """The files of a model that adds `offset` once for each location of external data."""
    names = [f"c{i}" for i in range(len(locations) or 1)]
    nodes = [make_node("Sum", ["x", *names], ["y"])]
    constants = dict.fromkeys(names, np.full_like(X, offset))
    model = onnx.load_from_string(make_model(nodes, {"x": X}, ["y"], constants))
    model.metadata_props.add(key="location", value="a kitchen")
    files = {}
    for tensor, location in zip(model.graph.initializer, locations, strict=False):
        files[f"onnx/{location}"] = tensor.raw_data
        onnx.external_data_helper.set_external_data(tensor, location)
        tensor.ClearField("raw_data")
    return {"onnx/model.onnx": model.SerializeToString(), **files}


def offset_of(model):
    return model(X)[0][0, 0]


def test_revisions(hub):
    hub.commits.update({FIRST: adder(1), SECOND: adder(2)})
    hub.branches.update({"v2": SECOND, "refs/pr/7": SECOND, "try/this": SECOND})
    assert offset_of(inferq.load("hf://owner/repo/onnx/model.onnx")) == 1
    for revision in ("v2", SECOND, "refs/pr/7", "try%2Fthis"):
        assert offset_of(inferq.load(f"hf://owner/repo@{revision}/onnx/model.onnx")) == 2


@pytest.mark.parametrize("kind", ["models", "datasets", "spaces"])
def test_an_address_may_name_the_kind_of_repository(hub, kind):
    hub.kind = "" if kind == "models" else f"/{kind}"
    hub.commits[FIRST] = adder(3, "data")
    pickled = pickle.dumps(inferq.load(f"hf://{kind}/owner/repo@main/onnx/model.onnx"))
    assert offset_of(pickle.loads(pickled)) == 3


def test_external_data_comes_from_the_models_commit(hub, monkeypatch):
    # Wine's GetFinalPathNameByHandle fails beyond MAX_PATH.
    locations = ("model.onnx_data", "parts/" + "long" * (4 if sys.platform == "win32" else 40))
    hub.commits.update({FIRST: adder(1, *locations), SECOND: adder(5, *locations)})
    hub.moves["main"] = SECOND
    model = inferq.load("hf://owner/repo/onnx/model.onnx")
    assert offset_of(model) == 2
    pickled = pickle.dumps(model)
    del model
    assert offset_of(inferq.load("hf://owner/repo/onnx/model.onnx")) == 10
    assert offset_of(pickle.loads(pickled)) == 2
    monkeypatch.setattr(client_settings, "HF_HUB_OFFLINE", True)
    hub.commits.clear()
    assert offset_of(inferq.load("hf://owner/repo/onnx/model.onnx")) == 10


def test_an_irs_weights_come_along(hub, tmp_path):
    import openvino

    model = openvino.Core().read_model(adder(3)["onnx/model.onnx"])
    openvino.save_model(model, tmp_path / "net.xml")
    xml, weights = ((tmp_path / name).read_bytes() for name in ("net.xml", "net.bin"))
    hub.commits[FIRST] = {"net.xml": xml, "net.bin": weights, "a.xml": xml, "b.bin": weights}
    assert offset_of(inferq.load("hf://owner/repo/net.xml")) == 3
    assert offset_of(inferq.load("hf://owner/repo/a.xml", weights="hf://owner/repo/b.bin")) == 3
    with pytest.raises(inferq.NotFoundError, match=r"a\.bin"):
        inferq.load("hf://owner/repo/a.xml")


def test_data_outside_the_models_folder_is_not_fetched(hub):
    hub.commits[FIRST] = adder(1, "../elsewhere")
    with pytest.raises(inferq.InvalidModelError, match="outside the model's folder"):
        inferq.load("hf://owner/repo/onnx/model.onnx")
    assert not any("elsewhere" in file for file in hub.asked)


@pytest.mark.parametrize(
    ("address", "error", "message"),
    [
        ("hf://owner/repo", inferq.InvalidArgumentError, "hf://owner/repository/file"),
        ("hf://owner/repo/../x", inferq.InvalidArgumentError, "hf://owner/repository/file"),
        ("hf://owner/a b/x", inferq.InvalidArgumentError, "a b"),
        ("hf://owner/repo/absent.onnx", inferq.NotFoundError, r"absent\.onnx"),
        ("hf://owner/repo@absent/empty", inferq.NotFoundError, "Revision Not Found"),
        ("hf://owner/repo/empty", inferq.InvalidModelError, "empty"),
    ],
)
def test_errors(hub, address, error, message):
    hub.commits[FIRST] = {"empty": b""}
    with pytest.raises(error, match=message):
        inferq.load(address)


def test_the_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(inferq.UnsupportedError, match=r"inferq\[hub\]"):
        inferq.load("hf://owner/repo/model.onnx")
