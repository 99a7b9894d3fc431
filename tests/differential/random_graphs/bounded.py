"""A tensor with a bound on each element's error, and single nodes on ONNX Runtime."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import onnxruntime
from onnx import helper

from support import IR_VERSION, OPSET

ANY = np.inf
# Products may count anything below this as zero, and ONNX Runtime's exponentials do.
LEAST_NORMAL = float(np.finfo(np.float32).tiny)


class Unfit(Exception):
    """The node cannot join the graph: ONNX Runtime refuses it, or its result has no bound."""


@dataclass
class Bounded:
    value: np.ndarray
    radius: np.ndarray = 0.0
    # Whether the signs of its zeros are defined. Sums and extremes may give either.
    signed: bool = False
    # After a product, the sum of its terms' magnitudes, and the share of that which rounding may
    # lose. An engine may move a scale into the weights, or start the sum from a shift.
    terms: tuple | None = None
    # Whether it may come from a product's pass, in which denormals count as zero.
    flushes: bool = False

    def __post_init__(self):
        self.value = np.asarray(self.value)
        self.is_float = self.value.dtype.kind == "f"
        radius = np.asarray(self.radius, np.float64)
        if radius.any():
            is_open = ~np.isfinite(radius)
            if self.is_float:
                finite = np.isfinite(self.value)
                may_overflow = self.size + radius > np.finfo(self.value.dtype).max
                is_open = is_open | (may_overflow & (radius > 0))
                radius = np.where(finite, radius, 0)
            radius = np.where(is_open, ANY, radius)
        self.is_exact = not radius.any()
        self.radius = np.broadcast_to(radius, self.value.shape)

    @property
    def wide(self):
        return self.value.astype(np.float64)

    @property
    def size(self):
        """The magnitudes of the finite elements, and zero for the others."""
        return np.where(np.isfinite(self.value), np.abs(self.wide), 0)

    @property
    def is_open(self):
        return self.radius == ANY

    @property
    def may_be_zero(self):
        """Where rounding leaves the sign in doubt."""
        return (self.radius > 0) & ~(np.abs(self.wide) > self.radius)

    @property
    def epsilon(self):
        return float(np.finfo(self.value.dtype).eps) if self.is_float else 0.0

    @property
    def least(self):
        """The spacing of the type's denormals."""
        return float(np.finfo(self.value.dtype).smallest_subnormal) if self.is_float else 0.0

    def flushed(self):
        size = self.size
        lost = np.where((size > 0) & (size < LEAST_NORMAL + self.radius), LEAST_NORMAL, 0)
        return replace(self, radius=self.radius + lost, flushes=True)

    def ends(self):
        """The lowest and highest values, rounded outward. An open element keeps its value."""
        dtype, moves = self.value.dtype, (self.radius > 0) & ~self.is_open
        for sign in (-1, 1):
            end = self.wide + sign * np.where(moves, self.radius, 0)
            if self.is_float:
                near = end.astype(dtype)
                beyond = np.nextafter(near, dtype.type(sign * np.inf))
                end = np.where(sign * (end - near) > 0, beyond, near)
            elif dtype.kind != "b":
                end = np.clip(end, np.iinfo(dtype).min, np.iinfo(dtype).max)
            yield np.where(moves, end.astype(dtype), self.value)


def distance(a, b):
    """Elementwise. NaN is at no distance from NaN, and infinitely far from anything else."""
    gap = np.abs(a.astype(np.float64) - b.astype(np.float64))
    if a.dtype.kind != "f":
        return np.where(a == b, 0, np.maximum(gap, 1))
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0, np.where(np.isnan(gap), np.inf, gap))


def open_where(condition):
    return np.where(condition, ANY, 0)


def as_f32(radius):
    """Rounded upward, for an operator that has no kernel for f64."""
    return np.where(radius > 0, np.maximum(radius * (1 + 1e-6), 2e-45), 0).astype(np.float32)


def open_session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


_session = functools.lru_cache(maxsize=2000)(open_session)


@dataclass
class Operator:
    """Calling it runs one node on ONNX Runtime. An operand is an array, or None if left out."""

    name: str
    attributes: dict
    outputs: int = 1

    def node(self, inputs, outputs):
        domain, _, name = self.name.rpartition(".")
        return helper.make_node(name, inputs, outputs, domain=domain, **self.attributes)

    def get(self, attribute, default=None):
        return self.attributes.get(attribute, default)

    def renamed(self, name, **attributes):
        return Operator(name, self.attributes | attributes)

    def model(self, operands):
        names = ["" if operand is None else f"x{i}" for i, operand in enumerate(operands)]
        feed = {name: np.asarray(a) for name, a in zip(names, operands, strict=True) if name}
        node = self.node(names, [f"y{i}" for i in range(self.outputs)])
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), None)
            for name, array in feed.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
        graph = helper.make_graph([node], "node", inputs, outputs)
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)
        return model.SerializeToString(), feed

    def all(self, *operands):
        model, feed = self.model(operands)
        try:
            return _session(model).run(None, feed)
        except Exception as error:  # Its errors have no narrower class in common.
            raise Unfit(f"{self.name}: {error}") from error

    def __call__(self, *operands):
        return self.all(*operands)[0]
