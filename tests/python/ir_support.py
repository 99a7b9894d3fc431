"""Models built with OpenVINO, saved as IR, and run on both OpenVINO and inferq."""

import importlib

import numpy as np

import inferq
import openvino_support  # noqa: F401 - turns telemetry off before OpenVINO is imported
from support import DEVICES, assert_same

openvino = importlib.import_module("openvino")
ops = importlib.import_module("openvino.opset15")

CORE = openvino.Core()
EXACT = {
    "INFERENCE_PRECISION_HINT": "f32",
    "INFERENCE_NUM_THREADS": 1,
    "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
}


def opset(number):
    return importlib.import_module(f"openvino.opset{number}")


def make_layer(number, type_name, inputs, **attributes):
    """A layer of one opset, for the forms that OpenVINO's Python functions do not make."""
    factory = importlib.import_module("openvino.utils.node_factory").NodeFactory(f"opset{number}")
    nodes = [x if isinstance(x, openvino.Node | openvino.Output) else constant(x) for x in inputs]
    return factory.create(type_name, nodes, attributes)


def constant(value):
    array = np.asarray(value)
    return ops.constant(array.astype(np.float32) if array.dtype == np.float64 else array)


def run_peer(source, inputs):
    """With fixed sizes: some of OpenVINO's layers give wrong values, or crash, with open ones."""
    model = source if isinstance(source, openvino.Model) else CORE.read_model(source)
    model.reshape({name: openvino.PartialShape(array.shape) for name, array in inputs.items()})
    return list(CORE.compile_model(model, "CPU", EXACT)(inputs).values())


class Ir:
    """One model in the making. With `dynamic`, its inputs' sizes are open."""

    def __init__(self, folder, rng):
        self.path = folder / "model.xml"
        self.rng = rng
        self.dynamic = False
        self.parameters = []
        self.inputs = {}

    def floats(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def weights(self, *shape):
        return ops.constant(self.floats(*shape))

    def given(self, array, fixed=None):
        """An input with these elements. The axes in `fixed`, by default all, keep their sizes."""
        array = np.asarray(array)
        is_open = [self.dynamic and fixed is not None and a not in fixed for a in range(array.ndim)]
        shape = [-1 if open_ else size for size, open_ in zip(array.shape, is_open, strict=True)]
        name = f"x{len(self.inputs)}"
        self.parameters.append(ops.parameter(shape, array.dtype, name=name))
        self.inputs[name] = array
        return self.parameters[-1]

    def input(self, *shape, fixed=()):
        return self.given(self.floats(*shape), fixed)

    def save(self, *results, compress=False):
        """A result is an output, or a node for all of its outputs."""
        outputs = [o for r in results for o in (r.outputs() if hasattr(r, "outputs") else [r])]
        model = openvino.Model(outputs, self.parameters, "test")
        openvino.save_model(model, self.path, compress_to_fp16=compress)
        return self.path

    def compare(self, expected, rtol=1e-4, atol=1e-5):
        for device in DEVICES:
            actual = list(inferq.load(self.path, device=device)(self.inputs))
            assert len(actual) == len(expected)
            for index, pair in enumerate(zip(actual, expected, strict=True)):
                context = f"output {index} on {device}"
                assert_same(pair[:1], pair[1:], rtol=rtol, atol=atol, context=context)

    def check(self, *results, compress=False, **tolerances):
        """Every device agrees with OpenVINO."""
        self.compare(run_peer(self.save(*results, compress=compress), self.inputs), **tolerances)

    def check_reference(self, *results):
        """Every device agrees with OpenVINO's reference evaluation, for what its CPU gets wrong."""
        model = CORE.read_model(self.save(*results))
        outputs = [openvino.Tensor(port.element_type, [0]) for port in model.outputs]
        assert model.evaluate(outputs, [openvino.Tensor(x) for x in self.inputs.values()])
        self.compare([tensor.data for tensor in outputs])
