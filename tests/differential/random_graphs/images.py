"""Idioms for signals, images and volumes, whose channels are the second axis."""

import math

import numpy as np

from .catalogue import F32, FLOATS, idiom, number
from .graph import require
from .layers import activation, epilogue, levels, quantized_weights, requantized

IMAGES = {"ranks": (3, 5), "themes": ("image",)}
PLANES = {"ranks": (4, 4), "themes": ("image",)}
LARGE = {"ranks": (4, 4), "themes": ("large image",)}
# The products of one convolution, beyond which a graph would take too long.
MOST_PRODUCTS = 30e6


def window(g, x, sizes=(1, 1, 2, 3, 3, 3, 5)):
    """A kernel's sizes, and the attributes that place it."""
    axes = x.rank - 2
    kernel = [g.pick(*sizes)] * axes if g.chance(0.7) else [g.pick(*sizes) for _ in range(axes)]
    pads = g.pick(
        [size // 2 for size in kernel] * 2, [g.between(0, n - 1) for n in kernel * 2], None
    )
    strides = g.pick(None, None, [2] * axes, [g.between(1, 3) for _ in kernel])
    dilations = [g.between(1, 3) for _ in kernel] if g.chance(0.15) else None
    return kernel, {"pads": pads, "strides": strides, "dilations": dilations}


def require_fit(x, kernel, attributes):
    """A window that is larger than the padded input gives no defined size."""
    pads = attributes.get("pads") or [0] * 2 * len(kernel)
    for axis, size in enumerate(kernel):
        reach = (size - 1) * (attributes.get("dilations") or [1] * len(kernel))[axis] + 1
        require(x.least(2 + axis) + pads[axis] + pads[axis + len(kernel)] >= reach)


def convolve(g, x, filters, kernel, group=1, **attributes):
    require_fit(x, kernel, attributes)
    shape = [filters, x.fixed(1) // group, *kernel]
    pixels = max(run.value.size for run in x.runs) / x.fixed(1)
    require(pixels * math.prod(shape) <= MOST_PRODUCTS)
    weights = g.weights(shape, x.dtype, math.prod(shape[1:]))
    weights = g.input(shape, x.dtype) if g.chance(0.05) else weights
    bias = g.weights([filters], x.dtype) if g.chance(0.6) else None
    return g.Conv(x, weights, bias, group=group, **attributes)


def for_channels(g, x):
    return g.weights([x.fixed(1)] + [1] * (x.rank - 2), x.dtype)


@idiom(1, FLOATS, **IMAGES)
def rescale(g, x):
    """As before a first layer, or after any."""
    if g.chance(0.3):
        first = x.runs[0].size
        mean, deviation = (first.mean(), first.std() + 0.1) if first.size else (0, 1)
        return g.Div(g.Sub(x, float(mean)), float(deviation))
    if g.chance(0.4):
        parameters = [g.weights([x.fixed(1)], x.dtype) for _ in range(4)]
        return g.BatchNormalization(x, *parameters[:3], np.abs(parameters[3]), epsilon=1e-5)
    for name in g.random.sample(["Mul", "Add", "Sub", "Div"], g.between(1, 2)):
        x = g.op(name, x, g.pick(for_channels(g, x), number(g, x)))
    return x


def around(g, x, layer):
    """A layer, with what can be folded into it."""
    if g.chance(0.2):
        x = rescale(g, x)
    if g.chance(0.15):
        x = g.Pad(x, [0, 0, *(g.between(0, 2) for _ in x.shape[2:])] * 2, g.pick(None, 0, 1))
    y = layer(x)
    return epilogue(g, rescale(g, y) if g.chance(0.25) else y)


@idiom(4, (np.float32, np.float16), **IMAGES)
def conv(g, x):
    channels = x.fixed(1)
    group = g.pick(1, 1, 1, channels, channels, 2 if channels % 2 == 0 else 1)
    filters = g.pick(1, 2, 3, 8, 16, 20, 33) if group == 1 else group * g.pick(1, 1, 1, 2, 3)
    kernel, attributes = window(g, x)
    if g.chance(0.1):
        require(min(x.least(axis) for axis in range(2, x.rank)) >= max(kernel))
        attributes = {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    return around(g, x, lambda x: convolve(g, x, filters, kernel, group, **attributes))


@idiom(3, F32, **LARGE)
def winograd_conv(g, x):
    require(x.fixed(1) >= 16)
    pads = g.pick([1] * 4, [1] * 4, None, [0, 2, 1, 0])
    return around(g, x, lambda x: convolve(g, x, g.pick(16, 24, 32), [3, 3], pads=pads))


@idiom(3, F32, ranks=(3, 3), themes=("image",))
def line_conv(g, x):
    require(x.fixed(1) >= 32)
    taps, dilation = g.pick(3, 3, 4, 5, 7, 11), g.pick(1, 1, 3)
    attributes = {"pads": [(taps - 1) * dilation // 2] * 2, "dilations": [dilation]}
    return around(g, x, lambda x: convolve(g, x, g.pick(32, 40), [taps], **attributes))


@idiom(2, F32, **LARGE)
def inverted_residual(g, x):
    wide, size, stride = g.pick(48, 64, 72, 160), g.pick(3, 3, 5), g.pick(1, 1, 2)
    y = activation(g, convolve(g, x, wide, [1, 1]))
    if g.chance(0.8):
        y = convolve(g, y, wide, [size] * 2, wide, pads=[size // 2] * 4, strides=[stride] * 2)
        y = g.Relu(y)
    y = convolve(g, y, x.fixed(1), [1, 1])
    return g.Add(x, y) if y.shape == x.shape and g.chance(0.5) else y


@idiom(1, F32, **LARGE)
def partial_conv(g, x):
    """Counts the valid pixels in each window, as inpainting does."""
    valid, channels = g.input(x.shape, kind="mask"), x.fixed(1)
    require(channels <= 40)
    require_fit(x, [3, 3], {"pads": [1] * 4})
    count = g.Conv(valid, np.ones([channels, channels, 3, 3], np.float32), pads=[1] * 4)
    share = g.Div(count, 9 * channels)
    keep = g.pick(g.Greater(count, 0), g.Equal(count, 9 * channels), g.GreaterOrEqual(share, 1))
    return g.Where(keep, x, 0)


@idiom(0.5, F32, **PLANES)
def squeeze_and_excite(g, x):
    gate = g.Relu(convolve(g, g.GlobalAveragePool(x), g.pick(4, 8), [1, 1]))
    return g.Mul(x, g.op(g.pick("Sigmoid", "HardSigmoid"), convolve(g, gate, x.fixed(1), [1, 1])))


@idiom(1.5, F32, **IMAGES)
def conv_transpose(g, x):
    require(all(x.least(axis) > 0 for axis in range(2, x.rank)))
    channels, (kernel, attributes) = x.fixed(1), window(g, x, (1, 2, 2, 3, 4))
    if g.chance(0.4):
        attributes = {"strides": kernel}
    elif attributes["strides"]:
        attributes["output_padding"] = [g.between(0, n - 1) for n in attributes["strides"]]
    group = g.pick(1, 1, 1, channels)
    filters = g.pick(1, 3, 8, 17) if group == 1 else 1
    weights = g.weights([channels, filters, *kernel], terms=channels)
    bias = g.pick(None, g.weights([filters * group]))
    return around(g, x, lambda x: g.ConvTranspose(x, weights, bias, group=group, **attributes))


@idiom(2, F32, ranks=(3, 4), themes=("image", "large image"))
def quantized_conv(g, x):
    channels, (kernel, attributes) = x.fixed(1), window(g, x, (1, 3, 3))
    require_fit(x, kernel, attributes)
    group, filters = g.pick((1, 8), (1, 20), (channels, channels))
    weights = quantized_weights(g, [filters, channels // group, *kernel], 0)
    (scale, zero), form = levels(g), g.between(0, 4)
    attributes["group"] = group
    if form == 0:
        bytes_ = g.QuantizeLinear(x, scale, zero)
        y = g.QLinearConv(bytes_, scale, zero, *weights, np.float32(0.05), zero, **attributes)
        return g.DequantizeLinear(y, np.float32(0.05), zero)
    if form == 1:
        bytes_ = g.QuantizeLinear(x, scale, zero)
        sums = g.ConvInteger(bytes_, weights[0], zero, weights[2].flat[0], **attributes)
        return g.Mul(g.cast(sums, np.float32), 0.001) if g.chance(0.6) else sums
    floats = g.DequantizeLinear(*weights, axis=0)
    bias = g.pick(None, g.weights([filters]))
    y = epilogue(g, g.Conv(requantized(g, x), floats, bias, **attributes))
    return requantized(g, y) if g.chance(0.6) else y


@idiom(3, (np.float32, np.float16, np.uint8, np.int8), **IMAGES)
def pool(g, x):
    if g.chance(0.2):
        return g.op("Global" + g.pick("Average", "Average", "Max", "Max", "Lp") + "Pool", x)
    kernel, attributes = window(g, x, (1, 2, 2, 3, 3, 5))
    # With dilations, a window could see nothing but padding.
    attributes["pads"] = None if attributes["dilations"] else attributes["pads"]
    require_fit(x, kernel, attributes)
    if not attributes["pads"] and g.chance(0.2):
        return g.LpPool(x, kernel_shape=kernel, **attributes)
    attributes |= {"kernel_shape": kernel, "ceil_mode": g.pick(0, 0, 1)}
    if g.chance(0.5):
        return g.MaxPool(x, **attributes)
    return g.AveragePool(x, count_include_pad=g.pick(0, 1), **attributes)


@idiom(2, (np.float32, np.uint8, np.int32), **IMAGES)
def resize(g, x):
    mode = g.pick("nearest", "nearest", "linear", "linear", "cubic")
    transform = g.pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    attributes = {"mode": mode, "coordinate_transformation_mode": transform}
    if mode == "nearest":
        attributes["nearest_mode"] = g.pick(
            "floor", "round_prefer_floor", "round_prefer_ceil", "ceil"
        )
    require(all(x.least(axis) > 0 for axis in range(2, x.rank)))
    if g.chance(0.5):
        scales = [g.pick(2, 2, 2, 3, 0.5, 1.5, 1) for _ in x.shape[2:]]
        return g.Resize(x, None, np.float32([1, 1, *scales]), **attributes)
    sizes = g.Concat(g.Shape(x, end=2), [g.between(1, 25) for _ in x.shape[2:]], axis=0)
    return g.Resize(x, None, None, sizes, **attributes)


@idiom(0.5, F32, **PLANES)
def grid_sample(g, x):
    shape = [x.shape[0], g.size(1, 9), g.size(1, 9), 2]
    grid = g.input(shape, make=lambda sizes: g.rng.uniform(-1.3, 1.3, sizes))
    mode, padding = g.pick("linear", "cubic"), g.pick("zeros", "border", "reflection")
    return g.GridSample(x, grid, mode=mode, padding_mode=padding, align_corners=g.pick(0, 1))


@idiom(1.5, F32, **IMAGES)
def group_norm(g, x):
    channels = x.fixed(1)
    groups = g.pick(*(n for n in (1, 2, 4, channels) if channels % n == 0))
    scale, shift, form = g.weights([channels]), g.weights([channels]), g.between(0, 2)
    if form == 0:
        return g.InstanceNormalization(x, scale, shift, epsilon=1e-5)
    if form == 1:
        return g.GroupNormalization(x, scale, shift, num_groups=groups, epsilon=1e-5)
    ones = np.ones(groups, np.float32)
    y = g.InstanceNormalization(g.Reshape(x, [0, groups, -1]), ones, ones * 0, epsilon=1e-5)
    return g.Add(g.Mul(g.Reshape(y, g.Shape(x)), for_channels(g, x)), for_channels(g, x))


@idiom(1, **PLANES)
def shuffle(g, x):
    form = g.between(0, 3)
    if form == 0:
        return g.DepthToSpace(x, blocksize=2, mode=g.pick("DCR", "CRD"))
    if form == 1:
        return g.SpaceToDepth(x, blocksize=2)
    if form == 2:
        return g.Transpose(g.Reshape(x, [0, 0, -1]), perm=[0, 2, 1])
    groups = g.Reshape(x, g.Concat([0, 2, -1], g.Shape(x, start=2), axis=0))
    return g.Reshape(g.Transpose(groups, perm=[0, 2, 1, 3, 4]), g.Shape(x))
