"""The whole models among ONNX's own tests, from the data of the installed package.

The sets exported from PyTorch are in onnx 1.22 but not in 1.24. To try them, put such a package
first on PYTHONPATH.
"""

from pathlib import Path

import onnx
import pytest

import inferq
from support import DEVICES, assert_same

DATA = Path(onnx.__file__).parent / "backend/test/data"
FOLDERS = [
    model.parent
    for name in ("simple", "pytorch-converted", "pytorch-operator")
    for model in sorted(DATA.glob(f"{name}/*/model.onnx"))
    # These need the operators of ai.onnx.preview.training.
    if "gradient" not in model.parent.name
]


def arrays(folder, kind):
    count = len(list(folder.glob(f"{kind}_*.pb")))
    paths = [folder / f"{kind}_{index}.pb" for index in range(count)]
    return [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]


def test_the_package_has_models():
    assert len(FOLDERS) >= 20


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_model_gives_the_stored_outputs(folder):
    graph = onnx.load(folder / "model.onnx").graph
    stored = {tensor.name for tensor in graph.initializer}
    names = [port.name for port in graph.input if port.name not in stored]
    data_sets = list(folder.glob("test_data_set_*"))
    assert data_sets
    for device in DEVICES:
        model = inferq.load(folder / "model.onnx", device=device)
        for data in data_sets:
            outputs = model(dict(zip(names, arrays(data, "input"), strict=True)))
            assert_same(list(outputs.values()), arrays(data, "output"), context=device)
