"""Small transformer encoders, written the ways that exporters write them."""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from rewrites import Net

WIDTH, HEADS, WORDS, LONGEST = 64, 4, 50, 96
LOWEST = float(np.finfo(np.float32).min)
END = 2**63 - 1


@dataclass
class Encoder:
    """Two layers that take `input0`, the ids, and `input1`, the mask."""

    mask: str = "added"
    fill: float = LOWEST
    head: str = "first"
    quantized: str = ""  # "static" or "dynamic"
    gain: float = 1.0  # of the queries' weights
    spoiled_word: float | None = None  # multiplies the embedding of word 0
    mask_type: type = np.int64

    def serialize(self):
        self.net = net = Net(None, None)
        ids = net.input(data=np.ones((2, 5), np.int64), symbolic=[0, 1])
        mask = net.input(data=np.ones((2, 5), self.mask_type), symbolic=[0, 1])
        words = net.floats(WORDS, WIDTH)
        if self.spoiled_word is not None:
            words[0] *= self.spoiled_word
        places = net.Slice(np.arange(LONGEST)[None], [0], self.size(ids, 1), [1])
        x = net.Add(net.Gather(words, ids), net.Gather(net.floats(LONGEST, WIDTH), places))
        x = self.normalize(x)
        for _ in range(2):
            x = self.normalize(net.Add(self.attend(x, mask), x))
            hidden = net.Gelu(self.linear(x, WIDTH, 4 * WIDTH))
            x = self.normalize(net.Add(self.linear(hidden, 4 * WIDTH, WIDTH), x))
        return net.serialize(net.MatMul(self.pool(x, mask), net.floats(WIDTH, 3) / 8))

    def size(self, value, axis):
        return self.net.Shape(value, start=axis, end=axis + 1)

    def positions(self, value, axis):
        return self.net.Range(np.int64(0), self.net.Squeeze(self.size(value, axis)), np.int64(1))

    def normalize(self, x):
        net = self.net
        return net.LayerNormalization(x, 1 + net.floats(WIDTH) / 8, net.floats(WIDTH) / 8)

    def linear(self, x, depth, width, gain=1.0):
        net = self.net
        weights = net.floats(depth, width) * np.float32(gain / depth**0.5)
        if self.quantized == "static":
            x = net.DequantizeLinear(
                net.QuantizeLinear(x, 0.04, np.uint8(128)), 0.04, np.uint8(128)
            )
        if self.quantized == "dynamic":
            x = net.DequantizeLinear(*net.DynamicQuantizeLinear(x, outputs=3))
        if self.quantized:
            weights = net.DequantizeLinear(net.levels(np.int8, depth, width), 0.015 / depth**0.5)
        return net.Add(net.MatMul(x, weights), net.floats(width) / 8)

    def heads(self, x, order, gain=1.0):
        split = self.net.Reshape(self.linear(x, WIDTH, WIDTH, gain), [0, 0, HEADS, WIDTH // HEADS])
        return self.net.Transpose(split, perm=order)

    def attend(self, x, mask):
        net = self.net
        if self.mask == "counted":
            lengths = net.ReduceSum(net.Cast(mask, to=TensorProto.INT32), [1], keepdims=0)
            weights, bias = net.floats(WIDTH, 3 * WIDTH) / 8, net.floats(3 * WIDTH)
            fused = {"domain": "com.microsoft", "num_heads": HEADS, "mask_filter_value": self.fill}
            return net.Attention(x, weights, bias, lengths, **fused)
        scores = net.MatMul(self.heads(x, [0, 2, 1, 3], self.gain), self.heads(x, [0, 2, 3, 1]))
        weights = net.Softmax(self.hide(net.Mul(scores, 0.25), mask))
        mixed = net.Transpose(net.MatMul(weights, self.heads(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
        sizes = net.Concat(self.size(x, 0), [-1, WIDTH], axis=0)
        return self.linear(net.Reshape(mixed, sizes), WIDTH, WIDTH)

    def hide(self, scores, mask):
        net, keys = self.net, self.net.Unsqueeze(mask, [1, 2])
        if self.mask == "added":
            hidden = net.Sub(1.0, net.Cast(keys, to=TensorProto.FLOAT))
            return net.Add(scores, net.Mul(hidden, self.fill))
        seen = net.Cast(keys, to=TensorProto.BOOL)
        if self.mask == "replaced":
            return net.Where(seen, scores, self.fill)
        if self.mask == "indexed":
            rows = net.Mul(net.Unsqueeze(self.positions(mask, 0), [1, 2, 3]), self.size(mask, 1))
            flat = net.Flatten(net.Cast(mask, to=TensorProto.BOOL), axis=2)
            seen = net.Squeeze(net.Gather(flat, net.Add(rows, self.positions(mask, 1))), [4])
        if self.mask in ("causal", "window"):
            places = self.positions(mask, 1)
            lead = net.Sub(net.Unsqueeze(places, [1]), places)
            near = net.LessOrEqual(net.Abs(lead), np.int64(3))
            past = net.GreaterOrEqual(lead, np.int64(0))
            seen = net.And(seen, past if self.mask == "causal" else near)
        return net.Add(scores, net.Where(seen, 0.0, self.fill))

    def pool(self, x, mask):
        net = self.net
        if self.head in ("first", "third", "last"):
            return net.Gather(x, np.int64({"first": 0, "third": 2, "last": -1}[self.head]), axis=1)
        if self.head == "sliced":
            return net.Slice(x, [-1], [END], [1])
        if self.head == "masked mean":
            gate = net.Expand(net.Unsqueeze(mask, [-1]), net.Shape(x))
            gate = net.Cast(gate, to=TensorProto.FLOAT)
            total = net.ReduceSum(net.Mul(x, gate), [1], keepdims=0)
            return net.Div(total, net.Max(net.ReduceSum(gate, [1], keepdims=0), 1e-9))
        first = net.Gather(x, np.int64(0), axis=1)
        return {
            "tokens": lambda: x,
            "mean": lambda: net.ReduceMean(x, [1]),
            "sum": lambda: net.ReduceSum(x, [1]),
            "centred": lambda: net.Sub(first, net.ReduceMean(first, [0])),
            "over length": lambda: net.Div(first, net.Cast(self.size(x, 1), to=TensorProto.FLOAT)),
        }[self.head]()


def feed(rng, mask):
    """No token is word 0."""
    mask = np.asarray(mask)
    return {"input0": rng.integers(1, WORDS, mask.shape), "input1": mask}


def padded(*lengths, longest=LONGEST):
    """A mask that is padded on the right."""
    return (np.arange(longest) < np.array(lengths)[:, None]).astype(np.int64)


def work(model, inputs):
    return sum(step.operations for step in model.profile(inputs))
