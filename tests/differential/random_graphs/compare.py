"""Runs a graph on inferq, and says where a result leaves its bounds."""

import numpy as np
import onnx

import inferq
from support import DEVICES

from .bounded import distance


def departure(ours, expected):
    """A description of the first element that is out of bounds, or None."""
    value = expected.value
    if (ours.dtype, ours.shape) != (value.dtype, value.shape):
        return f"is {ours.dtype}{list(ours.shape)} instead of {value.dtype}{list(value.shape)}"
    wrong = distance(ours, value) > expected.radius
    if expected.signed and expected.is_float:
        wrong |= (value == 0) & (expected.radius == 0) & (np.signbit(ours) != np.signbit(value))
    if not wrong.any():
        return None
    at = tuple(int(i) for i in np.argwhere(wrong)[0])
    return (
        f"has {wrong.sum()} of {wrong.size} wrong: at {list(at)} of {list(value.shape)} is "
        f"{ours[at]!s} instead of {value[at]!s} ± {expected.radius[at]:.2g}"
    )


def are_equal(first, second):
    return first.shape == second.shape and not distance(first, second).any()


def find_fault(model, feeds, outputs, kinds=None):
    """A description of the first fault, or None. Adds the kinds of the CPU's steps to `kinds`."""
    for device in DEVICES:
        try:
            with inferq.load(model, device=device) as loaded:
                results = [loaded(feed).values() for feed in feeds]
                # Together, in another order, and in memory that other shapes have used.
                again = list(loaded.map(feeds[::-1]))[::-1] if device == "cpu" else []
                if device == "cpu" and kinds is not None:
                    kinds.update(step.kind for step in loaded.profile(feeds[0]))
        except inferq.Error as error:
            return f"{device} refuses it: {error}"
        for run, arrays in enumerate(results):
            for i, (ours, y) in enumerate(zip(arrays, outputs, strict=True)):
                if problem := departure(ours, y.runs[run]):
                    return f"{device}, run {run}: {y.name} {problem}"
                if again and not are_equal(ours, again[run][i]):
                    return f"{device}, run {run}: {y.name} changes when the run is repeated"
    return None


def explain(graph, outputs, fault):
    """The fault of the earliest value that is wrong as the only output, and that value's model."""
    model, feeds = graph.model(outputs)
    names = {name for node in onnx.load_from_string(model).graph.node for name in node.output}
    for y in (y for node in graph.nodes for y in node.outputs if y.name in names):
        if earlier := find_fault(*graph.model([y]), [y]):
            fault, (model, feeds) = earlier, graph.model([y])
            break
    proto = onnx.load_from_string(model).graph
    lines = [fault]
    for name in feeds[0]:
        lines.append(f"{name}: {feeds[0][name].dtype} {[list(feed[name].shape) for feed in feeds]}")
    for tensor in proto.initializer:
        array = onnx.numpy_helper.to_array(tensor)
        contents = array.tolist() if array.size <= 8 else ""
        lines.append(f"{tensor.name}: {array.dtype} {list(array.shape)} {contents}")
    lines += [onnx.printer.to_text(node).strip() for node in proto.node]
    return "\n  ".join(lines)
