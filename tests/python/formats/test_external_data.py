"""Where external data may lie: in a folder that is named, or in huggingface_hub's cache."""

import hashlib

import numpy as np
import onnx
import pytest

import inferq
from texts import parse

X = np.float32([1, 2, 3])


def files(weight):
    model = onnx.load_from_string(
        parse("g (float[3] x, float[1] k = {1}) => (float[3] y) { a = Add(x, w)  y = Mul(a, k) }")
    )
    tensor = onnx.numpy_helper.from_array(np.full(3, weight, np.float32), "w")
    data = tensor.raw_data
    onnx.external_data_helper.set_external_data(tensor, "data")
    tensor.ClearField("raw_data")
    model.graph.initializer.append(tensor)
    return {"model.onnx": model.SerializeToString(), "data": data}


def cache(root, repository, contents, shared):
    """The snapshot's folder. The files named in `shared` lie in the store of all repositories."""
    folder = root / repository / "snapshots" / ("c" * 40) / "onnx"
    folder.mkdir(parents=True)
    (root / repository / "blobs").mkdir()
    for name, content in contents.items():
        digest = hashlib.sha256(content).hexdigest()
        blob = root / repository / "blobs" / digest
        if name in shared:
            (root / "blobs" / digest[:2]).mkdir(parents=True, exist_ok=True)
            blob.symlink_to(f"../../blobs/{digest[:2]}/{digest}")
        blob.write_bytes(content)
        (folder / name).symlink_to(f"../../../blobs/{digest}")
    return folder


def assert_adds(model, weight):
    np.testing.assert_array_equal(model(X)[0], X + weight)
    np.testing.assert_array_equal(model(X, k=[2])[0], 2 * (X + weight))


@pytest.mark.parametrize("shared", [[], ["data"], ["model.onnx"], ["data", "model.onnx"]])
def test_the_hubs_cache(tmp_path, shared):
    folder = cache(tmp_path / "hub", "models--a--b", files(5), shared)
    assert_adds(inferq.load(folder / "model.onnx"), 5)
    assert_adds(inferq.load((folder / "model.onnx").read_bytes(), weights=folder), 5)
    (tmp_path / "alias").symlink_to(tmp_path / "hub")
    assert_adds(
        inferq.load(tmp_path / "alias" / folder.relative_to(tmp_path / "hub") / "model.onnx"), 5
    )
    for name in "model.onnx", "data":
        (tmp_path / name).symlink_to(folder / name)
    assert_adds(inferq.load(tmp_path / "model.onnx"), 5)


def test_an_ir_in_the_hubs_cache(tmp_path):
    import openvino

    model = parse("g (float[3] x) => (float[3] y) <float[3] w = {5, 5, 5}> { y = Add(x, w) }")
    openvino.save_model(openvino.Core().read_model(model), tmp_path / "net.xml")
    contents = {name: (tmp_path / name).read_bytes() for name in ("net.xml", "net.bin")}
    folder = cache(tmp_path / "hub", "models--a--b", contents, ["net.bin"])
    np.testing.assert_array_equal(inferq.load(folder / "net.xml")(X)[0], X + 5)


def test_links_out_of_the_repository_are_refused(tmp_path):
    folder = cache(tmp_path, "models--a--b", files(5), ["data", "model.onnx"])
    other = cache(tmp_path, "models--a--c", files(6), []) / "data"
    shared = cache(tmp_path, "models--a--d", files(7), ["data"]) / "data"
    secrets = [tmp_path / "token", tmp_path / "blobs/token", tmp_path / "x/blobs/11" / ("1" * 64)]
    for secret in secrets:
        secret.parent.mkdir(parents=True, exist_ok=True)
        secret.write_bytes(X.tobytes())

    def assert_refused(link, target):
        link.unlink()
        link.symlink_to(target)
        with pytest.raises(inferq.InvalidModelError, match="outside the model's folder"):
            inferq.load(folder / "model.onnx")

    blob = folder / (folder / "data").readlink()
    for target in other, *secrets:
        assert_refused(blob, target)
    for target in other, shared, shared.resolve(), *secrets:
        assert_refused(folder / "data", target)


@pytest.mark.parametrize("device", ["cpu", "cpu(isolate=1)", "ort:cpu"])
def test_a_named_folder_replaces_the_models(tmp_path, device):
    for weight in 1, 2:
        (tmp_path / str(weight)).mkdir()
        for name, content in files(weight).items():
            (tmp_path / str(weight) / name).write_bytes(content)
    path = tmp_path / "1/model.onnx"
    for source in path, path.read_bytes():
        model = inferq.load(source, device, weights=tmp_path / "2")
        (tmp_path / "2" / type(source).__name__).touch()
        assert_adds(model, 2)


def test_a_named_folder_is_a_boundary_too(tmp_path):
    model, data = files(1).values()
    (tmp_path / "inner").mkdir()
    (tmp_path / "data").write_bytes(data)
    with pytest.raises(inferq.NotFoundError, match=r"belongs in .*inner"):
        inferq.load(model, weights=tmp_path / "inner")
    with pytest.raises(inferq.NotFoundError, match=r"cannot find the folder .*absent"):
        inferq.load(model, weights=tmp_path / "absent")
    (tmp_path / "inner/data").symlink_to("../data")
    with pytest.raises(inferq.InvalidModelError, match="outside"):
        inferq.load(model, weights=tmp_path / "inner")
