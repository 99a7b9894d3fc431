"""Builds small graphs, and checks what the passes make of them."""

import re
from collections import Counter
from functools import partial

import numpy as np
from onnx import helper

from support import assert_same, make_model, run_inferq, run_onnxruntime


class Net:
    """`net.Add(x, 3.0)` adds a node. Operands are names, None, or the data of constants."""

    def __init__(self, capfd, monkeypatch):
        self._capfd = capfd
        self._monkeypatch = monkeypatch
        self._random = np.random.default_rng(0)
        self._nodes, self._inputs, self._shapes, self._constants = [], {}, {}, {}
        self.dump = ""

    def floats(self, *shape):
        return self._random.standard_normal(shape).astype(np.float32)

    def levels(self, dtype, *shape):
        limits = np.iinfo(dtype)
        return self._random.integers(limits.min, limits.max, shape, dtype, endpoint=True)

    def scales(self, *shape):
        return self._random.uniform(0.002, 0.01, shape).astype(np.float32)

    def input(self, *shape, data=None, symbolic=()):
        """The axes in `symbolic` are declared without a size."""
        name = f"input{len(self._inputs)}"
        self._inputs[name] = self.floats(*shape) if data is None else data
        sizes = enumerate(self._inputs[name].shape)
        self._shapes[name] = [None if axis in symbolic else size for axis, size in sizes]
        return name

    def constant(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        name = f"constant{len(self._constants)}"
        self._constants[name] = np.float32(operand) if type(operand) is float else operand
        return name

    def __getattr__(self, op):
        def add(*operands, outputs=1, **attributes):
            names = [f"value{len(self._nodes)}_{i}" for i in range(outputs)]
            inputs = [self.constant(operand) for operand in operands]
            self._nodes.append(helper.make_node(op, inputs, names, **attributes))
            return names[0] if outputs == 1 else names

        return add

    def optimize(self, *outputs, atol=1e-5):
        """Checks the results against the unoptimized graph, and counts the operators left."""
        return self._compare(partial(run_inferq, device="reference"), outputs, atol)

    def check(self, *outputs, atol=1e-5):
        """The same with ONNX Runtime as the judge."""
        return self._compare(run_onnxruntime, outputs, atol)

    def serialize(self, *outputs):
        return make_model(self._nodes, self._inputs, outputs, self._constants, shapes=self._shapes)

    def _compare(self, judge, outputs, atol):
        model = self.serialize(*outputs)
        expected = judge(model, self._inputs)
        self._monkeypatch.setenv("INFERQ_DUMP_GRAPH", "1")
        self._capfd.readouterr()
        actual = run_inferq(model, self._inputs, device="cpu")
        self.dump = self._capfd.readouterr().err
        assert "output %" in self.dump
        assert_same(actual, expected, atol=atol, context=self.dump)
        return Counter(re.findall(r" = (\S+)", self.dump))

    def producers(self, op):
        """For the one node of that operator, the operators that make its computed operands."""
        makers = dict(re.findall(r"^(%\d+):.*? = (\S+)", self.dump, re.MULTILINE))
        (operands,) = re.findall(rf" = {op} (.*)", self.dump)
        return [makers.get(name) for name in re.findall(r"%\d+", operands)]
