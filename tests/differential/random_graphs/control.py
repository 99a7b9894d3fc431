"""Idioms with subgraphs, which read the values of the graph around them."""

import numpy as np
from onnx import helper

from .bounded import Bounded
from .catalogue import FLOATS, NUMBERS, idiom
from .graph import require, type_code
from .images import conv
from .layers import activation, dense, layer_norm
from .rules import apply
from .tensors import arithmetic, concat, reduce, select, slices, transpose


def describe(value, shape=None):
    return helper.make_tensor_value_info(value.name, type_code(value.dtype), shape)


def enclose(g, build):
    """Takes the nodes that `build` adds out of the graph. Also returns its results, and the values
    that they read from outside."""
    start = len(g.nodes)
    results = [g.Identity(y) for y in build()]
    nodes, g.nodes[start:] = g.nodes[start:], []
    made = {y for node in nodes for y in node.outputs}
    read = dict.fromkeys(x for node in nodes for x in node.inputs if x and x not in made)
    return nodes, results, list(read)


def interpret(nodes, known):
    for node in nodes:
        results = node.evaluate([x and known[x] for x in node.inputs])
        known.update(zip(node.outputs, results, strict=True))
    return known


@idiom(1.5, NUMBERS)
def branch(g, x):
    def build():
        choices = [arithmetic, select] + [concat, reduce, slices, dense] * (x.rank > 0)
        choices += [transpose] * (x.rank > 1) + [activation] * (x.dtype in FLOATS)
        return [g.pick(*choices, *[conv] * 2 * (x.rank == 4))(g, x)]

    condition = g.pick(g.input([], bool), g.constant(np.array(g.chance(0.5))))
    if g.chance(0.3):
        condition = g.Greater(g.Size(x), x.runs[0].value.size - 1)
    sides = [enclose(g, build) for _ in range(2)]
    require(sides[0][1][0].rank == sides[1][1][0].rank)
    read = [condition, *sides[0][2], *sides[1][2]]

    def make_proto(names):
        first, second = (
            helper.make_graph([node.proto for node in nodes], "side", [], [describe(y)])
            for nodes, (y,), _ in sides
        )
        return helper.make_node(
            "If", [condition.name], names, then_branch=first, else_branch=second
        )

    def evaluate(operands):
        nodes, (y,), _ = sides[0 if operands[0].value else 1]
        return [interpret(nodes, dict(zip(read, operands, strict=True)))[y]]

    return g.add(make_proto, read, evaluate)[0]


@idiom(1.5, NUMBERS)
def loop(g, x):
    """It carries a value of one shape, and stacks that value's history."""
    stacks = g.chance(0.5)
    # With no iterations, the sizes of a stack are not defined.
    count = g.input([], np.int64, make=lambda sizes: g.between(int(stacks), 3))
    step, going = (g.value([Bounded(first)] * g.run_count) for first in (np.int64(0), np.True_))
    carried = g.value(x.runs)

    def build():
        choices = [arithmetic, select] + [activation, layer_norm] * (
            x.dtype in FLOATS and x.rank > 0
        )
        y = g.pick(*choices)(g, carried)
        y = g.Add(y, g.cast(step, x.dtype)) if g.chance(0.5) else y
        require(y.shape == x.shape)
        return [going, y, y][: 2 + stacks]

    nodes, results, read = enclose(g, build)
    read = [count, x, *(y for y in read if y not in (step, going, carried))]

    def make_proto(names):
        ports = [describe(step, []), describe(going, []), describe(carried)]
        body = helper.make_graph([n.proto for n in nodes], "body", ports, map(describe, results))
        return helper.make_node("Loop", [count.name, "", x.name], names, body=body)

    def evaluate(operands):
        known, history = dict(zip(read, operands, strict=True)), [operands[1]]
        for i in range(operands[0].value):
            known |= {step: Bounded(np.int64(i)), going: Bounded(np.True_), carried: history[-1]}
            history.append(interpret(nodes, known)[results[1]])
        if not stacks:
            return history[-1:]
        rows = [apply("Unsqueeze", y, np.array([0])) for y in history[1:]]
        return [history[-1], apply("Concat", *rows, axis=0)]

    return g.add(make_proto, read, evaluate)[-1]
