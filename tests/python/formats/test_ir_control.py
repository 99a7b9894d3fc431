"""IR layers that have bodies, against OpenVINO."""

import re

import numpy as np
import pytest

import inferq
from inferq.errors import Error
from ir_support import constant, openvino, ops


def parameter(*shape, dtype=np.float32):
    return ops.parameter(list(shape), dtype)


def make_if(ir, condition, a, b):
    """(a + b, a) or (a * weights, a twice in a row)."""
    then_a, then_b, else_a = (parameter(-1, 3) for _ in range(3))
    then_results = [ops.result(then_a + then_b), ops.result(then_a)]
    else_results = [ops.result(else_a * ir.weights(3)), ops.result(ops.concat([else_a] * 2, 0))]
    node = ops.if_op(condition)
    node.set_then_body(openvino.Model(then_results, [then_a, then_b]))
    node.set_else_body(openvino.Model(else_results, [else_a]))
    node.set_input(a.output(0), then_a, else_a)
    node.set_input(b.output(0), then_b, None)
    return [node.set_output(*pair) for pair in zip(then_results, else_results, strict=True)]


@pytest.mark.parametrize("holds", [False, True])
def test_if(ir, holds):
    ir.check(*make_if(ir, ir.given(holds), ir.input(2, 3, fixed=[1]), ir.weights(1, 3)))


def test_gather_out_of_range_in_a_branch(ir):
    branches = [(parameter(4), parameter(3, dtype=np.int32)) for _ in range(2)]
    results = [ops.result(ops.gather(table, indices, 0)) for table, indices in branches]
    node = ops.if_op(ir.given(True))
    node.set_then_body(openvino.Model(results[:1], list(branches[0])))
    node.set_else_body(openvino.Model(results[1:], list(branches[1])))
    for outer, *inner in zip(
        (ir.input(4), ir.given(np.int32([4, -1, -5]))), *branches, strict=True
    ):
        node.set_input(outer.output(0), *inner)
    ir.check(node.set_output(*results))


def make_loop(ir, count):
    """Adds to a sum and lengthens a list, until the count or until the sum is large."""
    counter, total, grown, step = parameter(dtype=np.int64), *(parameter(n, 3) for n in (1, -1, 1))
    next_total = total + ops.abs(step) * ops.convert(counter, np.float32)
    goes_on = ops.less(ops.reduce_sum(next_total, [0, 1]), constant(30.0))
    sources = goes_on, next_total, ops.concat([grown, next_total], 0), ops.tanh(next_total)
    results = [ops.result(source) for source in sources]
    node = ops.loop(ir.given(np.int64(count)), constant(True))
    node.set_function(openvino.Model(results, [counter, total, grown, step]))
    node.set_special_body_ports([0, 0])
    node.set_merged_input(total, ir.given(ir.floats(1, 3)).output(0), results[1].output(0))
    node.set_merged_input(grown, ir.input(2, 3, fixed=[1]).output(0), results[2].output(0))
    node.set_invariant_input(step, ir.given(ir.floats(1, 3)).output(0))
    lasts = [node.get_iter_value(result.output(0), -1) for result in results[1:]]
    outputs = [*lasts, node.get_concatenated_slices(results[3].output(0), 0, 1, 1, -1, 0)]
    node.validate_and_infer_types()
    return outputs


@pytest.mark.parametrize("count", [1, 3, -1])
def test_loop(ir, count):
    ir.check(*make_loop(ir, count))


@pytest.mark.parametrize(("start", "stride", "end"), [(0, 1, -1), (-1, -1, 0), (0, 2, -1)])
def test_tensor_iterator(ir, start, stride, end):
    size = abs(stride)
    part, state = parameter(2, size, 3), parameter(2, size, 3)
    result = ops.result(ops.tanh(ops.matmul(part + state, ir.weights(3, 3), False, True)))
    node = ops.tensor_iterator()
    node.set_body(openvino.Model([result], [part, state]))
    slicing = start, stride, size, end, 1
    node.set_sliced_input(part, ir.input(2, 6, 3, fixed=[0, 2]).output(0), *slicing)
    node.set_merged_input(state, ir.weights(2, size, 3).output(0), result.output(0))
    outputs = [node.get_concatenated_slices(result.output(0), *slicing)]
    outputs.append(node.get_iter_value(result.output(0), -1))
    node.validate_and_infer_types()
    ir.check(*outputs)


def test_damaged_port_maps_load_or_are_refused(static_ir):
    ir = static_ir
    outputs = make_if(ir, ir.given(True), ir.input(2, 3), ir.weights(1, 3))
    xml = ir.save(*outputs, *make_loop(ir, 2)).read_text()
    numbers = r'(?:_id|axis|start|end|stride|part_size|-layer)="([^"]*)"'
    places = [match.span(1) for match in re.finditer(numbers, xml)]
    damaged = [xml[:a] + value + xml[b:] for a, b in places for value in ("-2", "0", "5", "x")]
    damaged += [xml.replace(line, "", 1) for line in re.findall(r"<(?:in|out)put [^>]*/>", xml)]
    refused = 0
    for text in damaged:
        try:
            inferq.load(text.encode(), "reference", weights=ir.path.with_suffix(".bin"))
        except Error:
            refused += 1
    assert len(places) < refused < len(damaged)
