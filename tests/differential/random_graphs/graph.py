"""A graph that is evaluated, for each of its runs, while it is built."""

import random
from dataclasses import dataclass, replace

import numpy as np
from onnx import helper

from support import make_model

from . import data, definitions, elementwise, sums  # noqa: F401 (they fill the table of rules)
from .bounded import Bounded, Operator, Unfit
from .rules import MOST_ELEMENTS, evaluate


def require(condition):
    if not condition:
        raise Unfit


def type_code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


@dataclass(eq=False)
class Value:
    name: str
    runs: list

    @property
    def dtype(self):
        return self.runs[0].value.dtype

    @property
    def rank(self):
        return self.runs[0].value.ndim

    @property
    def shape(self):
        """A size that differs among the runs is a tuple, with its size in each."""
        axes = zip(*(run.value.shape for run in self.runs), strict=True)
        return [sizes if len(set(sizes)) > 1 else sizes[0] for sizes in axes]

    def fixed(self, axis):
        """The size of an axis, for which weights can be made."""
        size = self.shape[axis]
        require(isinstance(size, int) and size > 0)
        return size

    def least(self, axis):
        return min(run.value.shape[axis] for run in self.runs)


@dataclass(eq=False)
class Node:
    proto: object
    # With those that its subgraphs read.
    inputs: list
    outputs: list
    # From one run's operands to its results.
    evaluate: object


class Graph:
    """`graph.Add(x, 3)` adds a node. An operand is a value, None, an array, a list of integers, or
    a number of the type of the node's last value."""

    def __init__(self, seed):
        self.rng, self.random = np.random.default_rng(seed), random.Random(seed)
        self.mood = self.pick(*data.MOODS, "odd inputs")
        self.is_dynamic = self.chance(0.5)
        self.run_count = 3 if self.is_dynamic else 2
        self.nodes, self.inputs, self.constants = [], [], []
        self.declared = {}
        # The results that later idioms may use.
        self.values = []
        self._names = 0

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, probability):
        return self.random.random() < probability

    def between(self, low, high):
        return self.random.randint(low, high)

    def size(self, low, high):
        """Of an axis that a model could leave dynamic. It is sometimes 1, and sometimes empty."""
        sizes = [
            self.pick(0, 1) if self.chance(0.08) else self.between(low, high)
            for _ in range(self.run_count)
        ]
        return tuple(sizes) if self.is_dynamic and self.chance(0.7) else sizes[0]

    def value(self, runs, prefix="v"):
        self._names += 1
        return Value(f"{prefix}{self._names}", runs)

    def input(self, shape, dtype=np.float32, *, kind=None, make=None):
        """`make` gives an array for a shape."""
        runs = []
        for run in range(self.run_count):
            sizes = [size if isinstance(size, int) else size[run] for size in shape]
            require(np.prod(sizes) <= MOST_ELEMENTS)
            own = kind or self.pick(*data.MOODS[self.mood][0])
            array = make(sizes) if make else data.draw(self.rng, own, sizes, dtype)
            runs.append(Bounded(np.asarray(array, dtype), signed=True))
        value = self.value(runs, "x")
        named = self.chance(0.7)
        self.declared[value.name] = [
            size if isinstance(size, int) else "_".join(map(str, ("n", *size))) if named else None
            for size in shape
        ]
        self.inputs.append(value)
        return value

    def constant(self, array):
        value = self.value([Bounded(array, signed=True)] * self.run_count, "c")
        self.constants.append(value)
        return value

    def weights(self, shape, dtype=np.float32, terms=1):
        require(np.prod(shape) <= MOST_ELEMENTS)
        kind = self.pick(*data.MOODS[self.mood][1])
        array = data.draw(self.rng, kind, shape, dtype)
        if kind == "normal" and array.dtype.kind == "f":
            array = np.asarray(array / np.sqrt(terms)).astype(dtype)
        return array

    def operand(self, operand, dtype):
        if operand is None or isinstance(operand, Value):
            return operand
        if isinstance(operand, list):
            return self.constant(np.array(operand, np.int64))
        if isinstance(operand, np.ndarray | np.generic):
            return self.constant(np.asarray(operand))
        return self.constant(np.array(operand).astype(dtype))

    def add(self, make_proto, inputs, function):
        runs = [function([x and x.runs[run] for x in inputs]) for run in range(self.run_count)]
        outputs = [self.value(list(results)) for results in zip(*runs, strict=True)]
        require(all(len({run.value.ndim for run in y.runs}) == 1 and y.rank <= 6 for y in outputs))
        self.nodes.append(Node(make_proto([y.name for y in outputs]), inputs, outputs, function))
        return outputs

    def op(self, name, *operands, outputs=1, **attributes):
        dtype = next((x.dtype for x in operands[::-1] if isinstance(x, Value)), None)
        if name == "Where" and dtype == np.bool_:
            dtype = np.float32
        inputs = [self.operand(operand, dtype) for operand in operands]
        while inputs[-1] is None:
            inputs.pop()
        operator = Operator(name, {k: v for k, v in attributes.items() if v is not None}, outputs)
        names = [x.name if x else "" for x in inputs]
        results = self.add(
            lambda results: operator.node(names, results),
            inputs,
            lambda run: evaluate(operator, run),
        )
        return results if outputs > 1 else results[0]

    def __getattr__(self, name):
        if not name[0].isupper():
            raise AttributeError(name)
        return lambda *operands, **attributes: self.op(name, *operands, **attributes)

    def decomposed(self, y):
        """Marks the end of an activation's formula. An engine may use that operator instead, whose
        error is absolute."""
        node = self.nodes[-1]
        formula = node.evaluate

        def widen(run):
            return replace(run, radius=run.radius + 8 * run.epsilon * (1 + run.size))

        node.evaluate = lambda operands: [widen(run) for run in formula(operands)]
        y.runs = [widen(run) for run in y.runs]
        return y

    def cast(self, x, dtype):
        return self.Cast(x, to=type_code(dtype))

    def model(self, outputs):
        """The serialized model that computes these values, and each run's inputs."""
        needed, nodes = set(outputs), []
        for node in self.nodes[::-1]:
            if needed.intersection(node.outputs):
                needed.update(node.inputs)
                nodes.insert(0, node.proto)
        feeds = [
            {x.name: x.runs[run].value for x in self.inputs if x in needed}
            for run in range(self.run_count)
        ]
        constants = {x.name: x.runs[0].value for x in self.constants if x in needed}
        names = [y.name for y in outputs]
        return make_model(nodes, feeds[0], names, constants, shapes=self.declared), feeds
