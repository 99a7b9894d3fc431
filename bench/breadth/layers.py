"""Cases for the layers of neural networks."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bench.breadth.case import (
    FLOATS,
    MICROSOFT,
    Case,
    Family,
    Operand,
    Shape,
    Size,
    fed,
    fixed,
    graph,
    node,
    weights,
)
from bench.breadth.tensors import AXES, block

# A result within rounding of a tie may land on either level.
LEVEL_ERROR = 2e-3


def image(size: Size) -> tuple[int, int, int, int]:
    return size((1, 4, 6, 5), (2, 44, 61, 75))


def softmax(size: Size) -> Iterator[Case]:
    for op in ("Softmax", "LogSoftmax"):
        for place, axis in AXES.items():
            yield node(f"{op} f32 {place}", fed("f32", block(size)), axis=axis)
        for kind in ("f16", "f64"):
            yield node(f"{op} {kind} inner", fed(kind, block(size)))
        yield node(f"{op} f32 of pairs", fed("f32", (size(3, 100_003), 2)))
        yield node(f"{op} f32 of a vocabulary", fed("f32", (1, size(11, 151_936))))
    rows, classes = size((3, 5), (301, 1003))
    for op in ("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"):
        yield node(f"{op} f32", fed("f32", (rows, classes)), fed("i64", (rows,), 0, classes))


def normalizations(size: Size) -> Iterator[Case]:
    shape, picture = block(size), image(size)
    for kind in FLOATS:
        row, channel = weights(kind, shape[2:], 0.5, 2), weights(kind, picture[1:2], 0.5, 2)
        yield node(f"LayerNormalization {kind}", fed(kind, shape), row, row)
        yield node(f"RMSNormalization {kind}", fed(kind, shape), row, opset=23)
        yield node(f"BatchNormalization {kind}", fed(kind, picture), *[channel] * 4)
    for kind in ("f32", "f16"):
        channel = weights(kind, picture[1:2], 0.5, 2)
        yield node(f"InstanceNormalization {kind}", fed(kind, picture), channel, channel)
        yield node(f"GroupNormalization {kind}", fed(kind, picture), channel, channel, num_groups=2)
    data, row = fed("f32", shape), weights("f32", shape[2:], 0.5, 2)
    yield node("SkipLayerNormalization f32", data, data, row, row, domain=MICROSOFT)
    yield node("SkipSimplifiedLayerNormalization f32", data, data, row, domain=MICROSOFT)
    yield node("BiasGelu f32", data, row, domain=MICROSOFT)
    for place in ("middle", "inner"):
        yield node(f"LpNormalization f32 {place}", data, axis=AXES[place])
    yield node("MeanVarianceNormalization f32", fed("f32", picture))
    yield node("LRN f32", fed("f32", picture), size=3)


def pooling(size: Size) -> Iterator[Case]:
    picture = image(size)
    halving: dict[str, Any] = {"kernel_shape": [2, 2], "strides": [2, 2]}
    sliding: dict[str, Any] = {"kernel_shape": [3, 3], "pads": [1] * 4}
    for op in ("MaxPool", "AveragePool", "LpPool"):
        yield node(f"{op} f32 2x2", fed("f32", picture), **halving)
        yield node(f"{op} f32 3x3", fed("f32", picture), **sliding)
        signal = fed("f32", size((1, 2, 9), (3, 41, 3001)))
        yield node(f"{op} f32 1-D", signal, kernel_shape=[3], strides=[2])
        volume = fed("f32", size((1, 2, 4, 4, 4), (1, 12, 22, 34, 38)))
        yield node(f"{op} f32 3-D", volume, kernel_shape=[2] * 3, strides=[2] * 3)
        yield node(f"Global{op} f32", fed("f32", picture), opset=21)
    for kind in ("f16", "f64", "u8"):
        yield node(f"MaxPool {kind} 3x3", fed(kind, picture), **sliding)
    photo = fed("f32", size((1, 3, 6, 6), (1, 3, 331, 419)))
    yield node("MaxPool f32 of a photo", photo, **sliding)
    yield node("AveragePool f32 of a photo", photo, **halving)
    yield node("MaxPool f32 dilated", fed("f32", picture), dilations=[2, 2], **sliding)
    yield node("MaxPool f32 with indices", fed("f32", picture), outputs=2, **halving)
    window = "<kernel_shape = [2, 2], strides = [2, 2]>"
    text = f"best, places = MaxPool {window} (x0) y0 = MaxUnpool {window} (best, places)"
    yield graph("MaxUnpool f32", text, fed("f32", size((1, 4, 6, 4), (2, 44, 62, 74))))


def resizing(size: Size) -> Iterator[Case]:
    features, photo = size((1, 4, 3, 5), (1, 44, 41, 53)), size((1, 3, 6, 7), (1, 3, 331, 419))
    for mode in ("nearest", "linear", "cubic"):
        doubling = fixed([1, 1, 2, 2], "f32")
        yield node(f"Resize f32 {mode} doubles", fed("f32", features), None, doubling, mode=mode)
        smaller = fixed([1, 3, *size((4, 4), (224, 224))])
        yield node(f"Resize f32 {mode} photo", fed("f32", photo), None, None, smaller, mode=mode)
        if mode != "nearest":
            operands = fed("f32", photo), None, None, smaller
            yield node(f"Resize f32 {mode} antialias", *operands, mode=mode, antialias=1)
        if mode != "cubic":
            # ONNX Runtime truncates bytes, where the standard rounds them.
            operands = fed("u8", photo, 0, 256), None, None, smaller
            yield node(f"Resize u8 {mode} photo", *operands, mode=mode, error=0.01)
            volume = fed("f32", size((1, 2, 2, 3, 3), (1, 6, 13, 23, 29)))
            scales = fixed([1, 1, 2, 2, 2], "f32")
            yield node(f"Resize f32 {mode} 3-D", volume, None, scales, mode=mode)
    pixels = fed("f32", (1, *photo[2:], 3))
    yield node(
        "Resize f32 linear pixels", pixels, None, fixed([1, 1.5, 1.5, 1], "f32"), mode="linear"
    )


def sampling(size: Size) -> Iterator[Case]:
    picture = size((1, 2, 4, 5), (2, 19, 61, 75))
    grid = fed("f32", (picture[0], *picture[2:], 2), -1.1, 1.1)
    for mode in ("nearest", "linear", "cubic"):
        yield node(f"GridSample f32 {mode}", fed("f32", picture), grid, mode=mode)
    yield node("GridSample f32 border", fed("f32", picture), grid, padding_mode="border")
    volume = size((1, 2, 3, 3, 3), (1, 5, 19, 23, 29))
    yield node("GridSample f32 3-D", fed("f32", volume), fed("f32", (1, *volume[2:], 3), -1, 1))
    yield node("AffineGrid f32", fed("f32", (2, 2, 3)), fixed([2, 3, *size((4, 5), (211, 307))]))
    height, width = picture[2:]
    columns = fed("f32", (1, picture[1] * 9, (height - 2) * (width - 2)))
    yield node("Col2Im f32", columns, fixed([height, width]), fixed([3, 3]))
    offsets = fed("f32", (picture[0], 18, height, width))
    filters = weights("f32", (size(2, 28), picture[1], 3, 3))
    yield node("DeformConv f32", fed("f32", picture), filters, offsets, pads=[1] * 4)


def _conv(name: str, data: Shape, filters: int, taps: Shape, **attributes: Any) -> Case:
    op, kind = name.split()[:2]
    groups = attributes.get("group", 1)
    channels = (filters, data[1] // groups) if op == "Conv" else (data[1], filters // groups)
    attributes.setdefault("pads", [(tap - 1) // 2 for tap in taps] * 2)
    operands = fed(kind, data), weights(kind, (*channels, *taps)), weights(kind, (filters,))
    return node(name, *operands, **attributes)


def convolutions(size: Size) -> Iterator[Case]:
    picture = size((1, 4, 6, 5), (1, 44, 45, 59))
    channels, filters = picture[1], size(4, 52)
    for taps in ((1, 1), (3, 3), (5, 5), (1, 7)):
        yield _conv(f"Conv f32 {taps[0]}x{taps[1]}", picture, filters, taps)
    for few in (1, 3, 12, 24):
        yield _conv(f"Conv f32 3x3 to {few}", picture, few, (3, 3))
    for few in (12, 24):
        narrow = size((1, few, 4, 5), (1, few, 93, 107))
        yield _conv(f"Conv f32 3x3 of {few}", narrow, few, (3, 3))
        yield _conv(f"Conv f32 1x1 to {few}", size(picture, (1, 72, 61, 75)), few, (1, 1))
    yield _conv("Conv f16 3x3", picture, filters, (3, 3))
    yield _conv("Conv f32 strided", picture, filters, (3, 3), strides=[2, 2])
    yield _conv("Conv f32 dilated", picture, filters, (3, 3), dilations=[2, 2])
    photo = size((1, 3, 16, 16), (1, 3, 210, 266))
    yield _conv("Conv f32 of a photo", photo, filters, (7, 7), strides=[2, 2])
    yield _conv(
        "Conv f32 of patches", photo, size(8, 200), (14, 14), strides=[14, 14], pads=[0] * 4
    )
    yield _conv("Conv f32 blurs a photo", photo, 3, (5, 5), group=3)
    for groups in (2, size(4, 11)):
        yield _conv(
            f"Conv f32 {'few' if groups == 2 else 'many'} groups",
            picture,
            channels,
            (3, 3),
            group=groups,
        )
    for tap in (3, 7):
        yield _conv(
            f"Conv f32 depthwise {tap}x{tap}", picture, channels, (tap, tap), group=channels
        )
    yield _conv("Conv f32 depthwise doubles", picture, 2 * channels, (3, 3), group=channels)
    signal = size((1, 4, 9), (1, 72, 1501))
    yield _conv("Conv f32 1-D", signal, size(4, 88), (5,))
    yield _conv("Conv f32 1-D depthwise", signal, signal[1], (size(3, 31),), group=signal[1])
    yield _conv("Conv f32 1-D of audio", (1, 1, size(30, 48_000)), filters, (10,), strides=[5])
    volume = size((1, 2, 4, 4, 4), (1, 12, 14, 22, 26))
    yield _conv("Conv f32 3-D", volume, size(2, 20), (3, 3, 3))
    yield _conv(
        "Conv f32 3-D same", volume, size(2, 20), (3, 3, 3), auto_pad="SAME_UPPER", pads=None
    )
    yield _conv("Conv f32 3-D depthwise", volume, volume[1], (3, 3, 3), group=volume[1])
    operands = fed("f32", picture), fed("f32", (filters, channels, 3, 3))
    yield node("Conv f32 computed weights", *operands)
    for tap in (2, 3, 4):
        yield _conv(
            f"ConvTranspose f32 {tap}x{tap}", picture, size(4, 28), (tap, tap), strides=[2, 2]
        )
    yield _conv(
        "ConvTranspose f32 depthwise", picture, channels, (4, 4), strides=[2, 2], group=channels
    )
    yield _conv("ConvTranspose f32 1-D", signal, size(4, 36), (8,), strides=[4])
    for tap in (2, 3):
        yield _conv(
            f"ConvTranspose f32 3-D of {tap}", volume, size(2, 10), (tap,) * 3, strides=[2] * 3
        )


def products(size: Size) -> Iterator[Case]:
    rows, depth, columns = size((3, 5, 4), (203, 331, 277))
    for kind in (*FLOATS, "i64", "i32"):
        yield node(f"MatMul {kind}", fed(kind, (rows, depth)), fed(kind, (depth, columns)))
    for kind in FLOATS:
        matrix = weights(kind, (depth, columns))
        yield node(f"MatMul {kind} by weights", fed(kind, (rows, depth)), matrix)
        operands = fed(kind, (rows, depth)), weights(kind, (columns, depth))
        yield node(f"Gemm {kind}", *operands, weights(kind, (columns,)), transB=1)
    operands = fed("f32", (depth, rows)), fed("f32", (columns, depth))
    yield node("Gemm f32 transposed", *operands, transA=1, transB=1, alpha=0.5)
    long, wide = size((6, 7), (1100, 1900))
    yield node("MatMul f32 one row", fed("f32", (1, long)), weights("f32", (long, wide)))
    yield node("MatMul f32 one row, computed", fed("f32", (1, long)), fed("f32", (long, wide)))
    yield node("MatMul f32 one column", fed("f32", (wide, long)), fed("f32", (long,)))
    yield node("MatMul f32 of points", fed("f32", (size(5, 100_003), 3)), weights("f32", (3, 3)))
    for name, (count, side) in {
        "large": size((2, 5), (13, 75)),
        "small": size((2, 4), (9001, 4)),
    }.items():
        stack = fed("f32", (count, side, side))
        yield node(f"MatMul f32 stack of {name}", stack, stack)
    yield node("Det f32", fed("f32", size((2, 3, 3), (301, 14, 14))), error=1e-3)


def einsum(size: Size) -> Iterator[Case]:
    sizes = dict(zip("bhijk", size((2, 2, 3, 4, 5), (3, 7, 67, 83, 45)), strict=True))
    equations = (
        "bij,bjk->bik bhik,bhjk->bhij bihk,bjhk->bhij bhij,hjk->bik bhij->bjhi bhij->bi "
        "bhij,bhij->bhi bhi,bhj->bhij bhii->bhi bij,jk,bhk->bih"
    )
    for equation in equations.split():
        terms = equation.split("->")[0].split(",")
        operands = [fed("f32", [sizes[letter] for letter in term]) for term in terms]
        yield node(f"Einsum f32 {equation}", *operands, equation=equation)


def _bits(name: str, rows: int, depth: int, columns: int, bits: int, **attributes: Any) -> Case:
    length = 32
    levels = weights("u8", (columns, depth // length, length * bits // 8), 0, 256)
    operands = fed("f32", (rows, depth)), levels, weights("f32", (columns, depth // length))
    attributes.update(K=depth, N=columns, bits=bits, block_size=length, domain=MICROSOFT)
    return node(f"MatMulNBits {name}", *operands, **attributes)


def quantized(size: Size) -> Iterator[Case]:
    shape = block(size)
    scale, zero = fixed(0.02, "f32"), fixed(120, "u8")
    for kind in ("u8", "i8"):
        point = fixed(3, kind)
        yield node(f"QuantizeLinear {kind}", fed("f32", shape), scale, point)
        yield node(f"DequantizeLinear {kind}", fed(kind, shape), scale, point)
    for place in ("middle", "inner"):
        axis = AXES[place]
        each = weights("f32", (shape[axis],), 0.01, 0.03), weights("u8", (shape[axis],), 99, 140)
        yield node(f"QuantizeLinear u8 {place}", fed("f32", shape), *each, axis=axis)
        yield node(f"DequantizeLinear u8 {place}", fed("u8", shape), *each, axis=axis)
    blocks = weights("f32", (*shape[:2], -(-shape[2] // 16)), 0.01, 0.03)
    yield node("DequantizeLinear i8 blocks", fed("i8", shape), blocks, axis=2, block_size=16)
    yield node("DequantizeLinear i32", fed("i32", shape), scale)
    yield node("DynamicQuantizeLinear u8", fed("f32", shape), outputs=3, error=LEVEL_ERROR)
    levels = fed("u8", shape, 0, 256), scale, zero
    fused: dict[str, Any] = {"domain": MICROSOFT, "error": LEVEL_ERROR}
    for op in ("QLinearAdd", "QLinearMul"):
        yield node(f"{op} u8", *levels, *levels, fixed(0.0437, "f32"), zero, **fused)
    yield node("QLinearSigmoid u8", *levels, fixed(1 / 256, "f32"), fixed(0, "u8"), **fused)


def quantized_products(size: Size) -> Iterator[Case]:
    rows, depth, columns = size((3, 8, 4), (203, 524, 277))
    scale, zero, none = fixed(0.02, "f32"), fixed(120, "u8"), fixed(0, "i8")
    result = fixed(0.9, "f32"), zero
    # ONNX Runtime's sums saturate on some CPUs unless the weights fit 7 bits.
    left, right = fed("u8", (rows, depth), 0, 256), weights("i8", (depth, columns), -64, 64)
    yield node("MatMulInteger by weights", left, right, zero)
    yield node("MatMulInteger computed", left, fed("u8", (depth, columns), 0, 128), zero, zero)
    yield node(
        "QLinearMatMul u8", left, scale, zero, right, scale, none, *result, error=LEVEL_ERROR
    )
    yield node("DynamicQuantizeMatMul", fed("f32", (rows, depth)), right, scale, domain=MICROSOFT)
    picture = size((1, 4, 6, 5), (1, 44, 45, 59))
    data, filters = (
        fed("u8", picture, 0, 256),
        weights("i8", (size(4, 52), picture[1], 3, 3), -64, 64),
    )
    yield node("ConvInteger 3x3", data, filters, zero, pads=[1] * 4)
    rounded: dict[str, Any] = {"pads": [1] * 4, "error": LEVEL_ERROR}
    yield node("QLinearConv 3x3", data, scale, zero, filters, scale, none, *result, **rounded)
    filters = weights("i8", (picture[1], 1, 3, 3), -64, 64)
    operands = data, scale, zero, filters, scale, none, fixed(0.1, "f32"), zero
    yield node("QLinearConv depthwise", *operands, group=picture[1], **rounded)
    depth, columns = size((32, 8), (896, 1160))
    for name, count in {"token": 1, "prompt": size(5, 75)}.items():
        for bits in (4, 8):
            yield _bits(f"{bits} bits, {name}", count, depth, columns, bits)
        # At this level ONNX Runtime rounds the activations to 8 bits.
        yield _bits(f"level 4, {name}", count, depth, columns, 4, accuracy_level=4, error=0.02)


def recurrent(size: Size) -> Iterator[Case]:
    steps, width, hidden = size((3, 4, 5), (47, 72, 136))
    for op, gates in {"RNN": 1, "GRU": 3, "LSTM": 4}.items():
        for name, (batch, ways) in {
            "one": (1, 1),
            "batch": (size(2, 19), 1),
            "both ways": (3, 2),
        }.items():
            yield node(
                f"{op} f32 {name}",
                fed("f32", (steps, batch, width)),
                weights("f32", (ways, gates * hidden, width)),
                weights("f32", (ways, gates * hidden, hidden)),
                weights("f32", (ways, 2 * gates * hidden)),
                hidden_size=hidden,
                direction="forward" if ways == 1 else "bidirectional",
                outputs=2,
            )


def attention(size: Size) -> Iterator[Case]:
    heads, length, width = size((2, 3, 8), (6, 203, 48))
    for kind in ("f32", "f16"):
        every = fed(kind, (1, heads, length, width))
        yield node(f"Attention {kind}", every, every, every, opset=23)
    every, shared = (
        fed("f32", (1, heads, length, width)),
        fed("f32", (1, heads // 2, length, width)),
    )
    yield node("Attention f32 causal", every, every, every, is_causal=1, opset=23)
    yield node("Attention f32 masked", every, every, every, fed("f32", (length, length)), opset=23)
    yield node("Attention f32 grouped", every, shared, shared, opset=23)
    token, cache = fed("f32", (1, heads, 1, width)), fed("f32", (1, heads, 5 * length, width))
    yield node("Attention f32 token", token, cache, cache, opset=23)
    operands: tuple[Operand | None, ...] = token, token, token, None, cache, cache
    yield node("Attention f32 with a cache", *operands, outputs=3, opset=23)
    joined = fed("f32", (2, length, heads * width))
    yield node("MultiHeadAttention f32", joined, joined, joined, num_heads=heads, domain=MICROSOFT)
    packed = (
        weights("f32", (heads * width, 3 * heads * width)),
        weights("f32", (3 * heads * width,)),
    )
    yield node("Attention f32 with projections", joined, *packed, num_heads=heads, domain=MICROSOFT)
    for name, count in {"prompt": length, "token": 1}.items():
        total = length if count > 1 else 5 * length
        query, new = (
            fed("f32", (1, count, heads * width)),
            fed("f32", (1, count, heads // 2 * width)),
        )
        past = fed("f32", (1, heads // 2, total - count, width))
        lengths = fed("i32", (1,), total - 1, total), fed("i32", (), total, total + 1)
        layout: dict[str, Any] = {
            "num_heads": heads,
            "kv_num_heads": heads // 2,
            "domain": MICROSOFT,
        }
        operands = query, new, new, past, past, *lengths
        yield node(f"GroupQueryAttention f32 {name}", *operands, outputs=3, **layout)
    angles = weights("f32", (length, width // 2), -1, 1)
    places = Operand(lambda _: np.arange(length, dtype=np.int64)[None])
    for name, way in {"halves": 0, "pairs": 1}.items():
        operands = every, angles, angles, places
        yield node(f"RotaryEmbedding f32 {name}", *operands, interleaved=way, opset=23)
    yield node("TensorScatter f32", cache, token, fed("i64", (1,), 1, length), opset=24)


FAMILIES: dict[str, Family] = {
    "softmax and losses": softmax,
    "normalizations": normalizations,
    "pooling": pooling,
    "resize": resizing,
    "grid sampling": sampling,
    "convolutions": convolutions,
    "products": products,
    "einsum": einsum,
    "quantization": quantized,
    "quantized products": quantized_products,
    "recurrent": recurrent,
    "attention": attention,
}
