"""The steps from which random PyTorch modules are composed.

A step is a function of a float image `x` of [n, c, h, w] and a `Draw`, which gives it random
attributes and weights. c is even, and h and w are at least 4.
"""

import numpy as np
import torch
import torchvision.ops as vision
from torch import fft, linalg, nn
from torch.nn import functional as F

# OpenVINO's converter calls these by the public names, which PyTorch 2.16 dropped.
torch.jit.script = torch.jit._script.script
torch.jit.trace = torch.jit._trace.trace
torch.jit.freeze = torch.jit._freeze.freeze


class Draw:
    """Gives the same choices after each `rewind`, so that a step is a pure function."""

    def __init__(self, seed, shape):
        self.seed = seed
        self.shape = self.n, self.c, self.h, self.w = tuple(shape)
        self.modules = {}

    def rewind(self):
        self.rng = np.random.default_rng(self.seed)
        return self

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, low, high, count=2):
        return tuple(self.int(low, high) for _ in range(count))

    def real(self, low, high):
        return float(self.rng.uniform(low, high))

    def of(self, *options):
        return options[self.int(0, len(options) - 1)]

    def flag(self):
        return self.of(False, True)

    def axis(self):
        return self.int(-4, 3)

    def axes(self):
        return [int(axis) for axis in self.rng.permutation(4)[: self.int(1, 3)]]

    def floats(self, *shape):
        return torch.from_numpy(self.rng.standard_normal(shape).astype(np.float32))

    def weights(self, *shape):
        return self.floats(*shape) / float(np.sqrt(np.prod(shape[1:])))

    def positive(self, *shape):
        return self.floats(*shape).abs() + 0.5

    def indices(self, size, *shape):
        return torch.from_numpy(self.rng.integers(0, size, shape))

    def distinct(self, size):
        return torch.from_numpy(self.rng.permutation(size)[: self.int(1, size)])

    def boxes(self, count):
        """Rows of image, left, top, right and bottom, some of which leave the image."""
        corners = self.rng.uniform(-2, [self.w, self.h], (count, 2))
        ends = corners + self.rng.uniform(0, 6, (count, 2))
        images = self.rng.integers(0, self.n, (count, 1))
        return torch.from_numpy(np.hstack([images, corners, ends]).astype(np.float32))

    def module(self, kind, *arguments, **options):
        if kind not in self.modules:
            torch.manual_seed(self.seed)
            self.modules[kind] = kind(*arguments, **options).eval().requires_grad_(False)
        return self.modules[kind]


def rows(x):
    return x.flatten(0, 2)


def tokens(x):
    return x.flatten(2).transpose(1, 2)


def tamed(x):
    return x.masked_fill(x.isnan(), 0).clamp(-20, 20)


def whole(x):
    return (tamed(x) * 4).long()


def classes(x, count):
    return whole(x).abs() % count


def square(x):
    """Matrices that are far from singular."""
    return x[..., :4, :4].tanh() + 5 * torch.eye(4).flip(0)


def with_axes(x, count):
    return (x.flatten(2), x, torch.stack([x, -x, x * 0.5, x + 1], 2))[count - 1]


def window(d, axes):
    kernel = d.ints(1, 4, axes)
    padding = tuple(d.int(0, size // 2) for size in kernel)
    return {"kernel_size": kernel, "stride": d.ints(1, 3, axes), "padding": padding}


def convolution(x, d, axes):
    groups = d.of(1, 1, 2, d.c)
    filters = groups * d.int(1, 3) * 2
    weights = d.weights(filters, d.c // groups, *d.ints(1, 3, axes))
    options = d.of(
        {"stride": d.ints(1, 2, axes), "padding": d.ints(0, 2, axes)},
        {"padding": "same", "dilation": d.ints(1, 2, axes)},
    )
    function = getattr(F, f"conv{axes}d")
    bias = d.of(None, d.floats(filters))
    return function(with_axes(x, axes), weights, bias, groups=groups, **options)


def transposed_convolution(x, d, axes):
    groups, stride = d.of(1, 2), d.ints(1, 3, axes)
    return getattr(F, f"conv_transpose{axes}d")(
        with_axes(x, axes),
        d.weights(d.c, 2, *d.ints(1, 4, axes)),
        d.floats(2 * groups),
        stride,
        d.ints(0, 1, axes),
        [d.int(0, step - 1) for step in stride],
        groups,
        d.ints(1, 2, axes),
    )


def average_pool(x, d, axes):
    options = window(d, axes) | {"ceil_mode": d.flag(), "count_include_pad": d.flag()}
    return getattr(F, f"avg_pool{axes}d")(with_axes(x, axes), **options)


def max_pool(x, d, axes, indices=False):
    options = window(d, axes) | {"ceil_mode": d.flag(), "return_indices": indices}
    dilation = [d.int(1, 2) if size == 2 else 1 for size in options["kernel_size"]]
    return getattr(F, f"max_pool{axes}d")(with_axes(x, axes), dilation=dilation, **options)


def adaptive_pool(x, d, axes, kind, **options):
    function = getattr(F, f"adaptive_{kind}_pool{axes}d")
    return function(with_axes(x, axes), d.of((1,) * axes, d.ints(1, 7, axes)), **options)


def interpolate(x, d, axes, mode, **options):
    if "linear" in mode or mode == "bicubic":
        options["align_corners"] = d.flag()
    sizes = ((d.h * d.w,), (d.h, d.w), (4, d.h, d.w))[axes - 1]
    ratios = [d.int(4, 20) / size for size in sizes]
    target = d.of(
        {"size": d.ints(1, 17, axes)},
        {"scale_factor": d.of(0.5, 1.5, 2.0, 3.0, d.real(0.3, 2.5))},
        {"scale_factor": ratios, "recompute_scale_factor": d.flag()},
    )
    return F.interpolate(with_axes(x, axes), mode=mode, **target, **options)


def grid_sample(x, d, mode):
    padding = d.of("zeros", "border", "reflection")
    return F.grid_sample(x, d.floats(d.n, *d.ints(4, 6), 2), mode, padding, d.flag())


def fold(x, d):
    options = {"kernel_size": d.ints(1, 2), "dilation": d.ints(1, 2), "stride": d.ints(1, 3)}
    options["padding"] = d.ints(0, 2)
    columns = F.unfold(x, **options)
    return F.fold(columns[0] if d.flag() else columns, (d.h, d.w), **options)


def deform(x, d):
    (height, width), padding, groups = d.ints(1, 3), d.ints(0, 1), d.of(1, 2)
    sizes = d.h + 2 * padding[0] - height + 1, d.w + 2 * padding[1] - width + 1
    offsets = 2 * d.floats(d.n, 2 * groups * height * width, *sizes)
    mask = d.of(None, d.floats(d.n, groups * height * width, *sizes))
    weights = d.weights(4, d.c // d.of(1, 2), height, width)
    return vision.deform_conv2d(x, offsets, weights, d.floats(4), padding=padding, mask=mask)


def recurrent(x, d, kind):
    options = {"num_layers": d.int(1, 2), "batch_first": d.flag(), "bidirectional": d.flag()}
    return d.module(kind, d.w, d.int(1, 9), bias=d.flag(), **options)(x.flatten(0, 1))


def decode(x, d):
    layer = d.module(nn.TransformerDecoderLayer, d.w, 1, 8, layer_norm_eps=0.1, batch_first=True)
    mask = nn.Transformer.generate_square_subsequent_mask(d.h)
    is_padding = torch.arange(d.h) > d.indices(d.h, d.c, 1)
    return layer(x[0], x[-1], mask, memory_key_padding_mask=is_padding, tgt_is_causal=True)


def fractional_pool(x, d):
    samples = d.floats(d.n, d.c, 2).sigmoid()
    return F.fractional_max_pool2d(x, 2, d.ints(2, 3), return_indices=True, _random_samples=samples)


def fake_quantize_channels(x, d):
    scales, zero_points = d.positive(d.c) / 37, d.indices(9, d.c).int()
    return torch.fake_quantize_per_channel_affine(x, scales, zero_points, 1, -128, 127)


def attend(x, d):
    keys = x.flip(2)
    options = d.of(
        {},
        {"is_causal": True},
        {"attn_mask": d.floats(d.h, d.h), "scale": 0.3},
        {"attn_mask": (d.floats(d.h, d.h) > 0) | torch.eye(d.h, dtype=torch.bool)},
    )
    return F.scaled_dot_product_attention(x, keys, keys * 0.5, **options)


def bags(x, d):
    mode, count = d.of("sum", "mean"), d.int(1, 9)
    if d.flag():
        indices, offsets = d.indices(d.h, count, 3), None
    else:
        # No bag is empty, for that makes OpenVINO write outside its memory.
        indices, offsets = d.indices(d.h, count), d.distinct(count).sort().values
        offsets[0] = 0
    weights = d.floats(*indices.shape) if mode == "sum" and d.flag() else None
    return F.embedding_bag(indices, x[0, 0], offsets, mode=mode, per_sample_weights=weights)


def scatter_reduce(x, d):
    axis, how = d.axis(), d.of("sum", "prod", "mean", "amax", "amin")
    places = d.indices(d.shape[axis], *d.shape)
    return x.scatter_reduce(axis, places, x.flip(3).tanh(), how, include_self=d.flag())


def short_time(x, d):
    size = d.of(4, 6, 7, 8)
    length = d.int(size - 2, size)
    return {
        "n_fft": size,
        "hop_length": d.int(1, 2),
        "win_length": length,
        "window": d.positive(length),
        "normalized": d.flag(),
    }


def stft(x, d):
    options = short_time(x, d) | {"center": d.flag(), "return_complex": True}
    return torch.view_as_real(torch.stft(x.flatten(2)[0], **options))


def istft(x, d):
    options = short_time(x, d) | {"length": d.of(None, d.int(3, 12))}
    parts = x.flatten(0, 1).repeat(1, 2, 1)[:, : options["n_fft"] // 2 + 1]
    spectrum = torch.view_as_complex(torch.stack([parts, parts.flip(2)], -1))
    return torch.istft(spectrum, **options)


def assign(x, place, value):
    x = x.clone()
    x[place] = value
    return x


def suppress(x, d):
    boxes = d.boxes(16)[:, 1:]
    return vision.nms(boxes, tamed(x).flatten()[:16] + d.floats(16), 0.3)


@torch.jit.script_if_tracing
def branch(x, limit: float):
    if bool(x[0, 0, 0, 0] > limit):
        return x.flip(2) * 2
    return F.avg_pool2d(x, 3, 1, 1)


@torch.jit.script_if_tracing
def accumulate(x):
    total = torch.zeros_like(x[:, :, 0])
    for i in range(x.size(2)):
        total = total * 0.5 + x[:, :, i]
    return total


@torch.jit.script_if_tracing
def halve(x, most: int):
    count = 0
    while count < most and bool(x.abs().max() > 1):
        x = x * 0.5
        count += 1
    return x


@torch.jit.script_if_tracing
def fill_rows(x):
    y = torch.zeros_like(x)
    for i in range(x.size(2)):
        if i % 2 == 0:
            y[:, :, i] = x[:, :, -1 - i]
        else:
            y[:, :, i] = x[:, :, i].tanh()
    return y


@torch.jit.script_if_tracing
def grow(x, count: int):
    y = x[..., :1]
    for i in range(count):
        y = torch.cat([y, x[..., i : i + 2] + 1], 3)
    return y


def applying(owner, names, prepare=lambda x: x):
    return {
        name: lambda x, d, name=name: getattr(owner, name)(prepare(x)) for name in names.split()
    }


def pairing(names, left=lambda x: x, right=lambda x: x):
    def step(x, d, name):
        other = d.of(x.flip(3), x[:, :1], d.floats(d.c, 1, 1), d.floats(1))
        return getattr(torch, name.split(":")[0])(left(x), right(other))

    return {name: lambda x, d, name=name: step(x, d, name) for name in names.split()}


def reducing(names, prepare=lambda x: x, several=False):
    def step(x, d, name):
        axes = d.axes() if several else d.axis()
        return getattr(torch, name.split(":")[0])(prepare(x), dim=axes, keepdim=d.flag())

    return {name: lambda x, d, name=name: step(x, d, name) for name in names.split()}


def by_axes(name, function, *arguments, **options):
    return {
        f"{name}{axes}d": lambda x, d, axes=axes: function(x, d, axes, *arguments, **options)
        for axes in (1, 2, 3)
    }


def nonzero_integers(x):
    return whole(x) * 2 + 1


# A small change of the input changes these little, so they may follow any step.
SMOOTH = {
    **applying(F, "relu relu6 elu selu celu gelu silu mish hardswish hardsigmoid hardtanh"),
    **applying(F, "softplus softsign logsigmoid tanhshrink sigmoid tanh"),
    **applying(torch, "abs neg erf erfc atan asinh square"),
    **applying(torch, "sin cos tan exp expm1 sinh cosh", torch.tanh),
    **applying(torch, "asin acos atanh erfinv log1p", lambda x: 0.95 * x.tanh()),
    **applying(torch, "sqrt rsqrt log log2 log10 reciprocal acosh", lambda x: x.abs() + 1.5),
    **pairing("add sub mul maximum minimum hypot logaddexp rsub"),
    **pairing("div", right=lambda x: x.abs() + 1),
    **pairing("pow", lambda x: x.abs() + 0.5, torch.sigmoid),
    **reducing("sum mean amax amin logsumexp std var std_mean var_mean", several=True),
    **reducing("prod", torch.tanh),
    **reducing("aminmax"),
    **by_axes("conv", convolution),
    **by_axes("conv_transpose", transposed_convolution),
    **by_axes("avg_pool", average_pool),
    **by_axes("max_pool", max_pool),
    **by_axes("adaptive_avg_pool", adaptive_pool, "avg"),
    **by_axes("adaptive_max_pool", adaptive_pool, "max"),
    **by_axes("nearest", interpolate, "nearest"),
    "linear_resize": lambda x, d: interpolate(x, d, 1, "linear"),
    "bilinear_resize": lambda x, d: interpolate(x, d, 2, "bilinear"),
    "trilinear_resize": lambda x, d: interpolate(x, d, 3, "trilinear"),
    "bicubic_resize": lambda x, d: interpolate(x, d, 2, "bicubic"),
    "area_resize": lambda x, d: F.interpolate(x, d.ints(2, 9), mode="area"),
    "smooth_bilinear": lambda x, d: interpolate(x, d, 2, "bilinear", antialias=True),
    "smooth_bicubic": lambda x, d: interpolate(x, d, 2, "bicubic", antialias=True),
    "grid_bilinear": lambda x, d: grid_sample(x, d, "bilinear"),
    "grid_nearest": lambda x, d: grid_sample(x, d, "nearest"),
    "grid_bicubic": lambda x, d: grid_sample(x, d, "bicubic"),
    "lp_pool": lambda x, d: F.lp_pool2d(x, 2, d.ints(1, 3), ceil_mode=d.flag()),
    "gelu_tanh": lambda x, d: F.gelu(x, approximate="tanh"),
    "leaky_relu": lambda x, d: F.leaky_relu(x, d.real(-1, 2)),
    "prelu": lambda x, d: F.prelu(x, d.floats(d.of(1, d.c))),
    "rrelu": lambda x, d: F.rrelu(x),
    "glu": lambda x, d: F.glu(x, 1),
    "clamp": lambda x, d: x.clamp(*d.of((-0.5, 1), (None, 0.2), (1, -1), (d.floats(d.w), None))),
    "power": lambda x, d: x ** d.of(0, 1, 2, 3),
    "lerp": lambda x, d: torch.lerp(x, x.flip(1), d.real(-1, 2)),
    "addcmul": lambda x, d: torch.addcmul(x, x.flip(2), d.floats(d.w), value=0.5),
    "softmax": lambda x, d: d.of(F.softmax, F.log_softmax, F.softmin)(x, d.axis()),
    "cumsum": lambda x, d: x.cumsum(d.axis()),
    "diff": lambda x, d: x.diff(dim=d.int(1, 3)),
    "norm": lambda x, d: linalg.vector_norm(x, d.of(1, 2, 3, np.inf, -np.inf), d.axes()),
    "matrix_norm": lambda x, d: linalg.matrix_norm(x, d.of("fro", 1, np.inf)),
    "normalize": lambda x, d: F.normalize(x, d.of(1, 2), d.axis(), 0.1),
    "batch_norm": lambda x, d: F.batch_norm(x, d.floats(d.c), d.positive(d.c), d.floats(d.c)),
    "instance_norm": lambda x, d: F.instance_norm(x, weight=d.floats(d.c), eps=0.01),
    "group_norm": lambda x, d: F.group_norm(x, d.of(1, 2), d.floats(d.c), d.floats(d.c), 0.01),
    "layer_norm": lambda x, d: F.layer_norm(x, d.shape[d.int(1, 3) :], eps=0.01),
    "rms_norm": lambda x, d: F.rms_norm(x, [d.w], d.floats(d.w), 0.01),
    "local_response_norm": lambda x, d: F.local_response_norm(x, d.int(1, 4), 0.1),
    "linear": lambda x, d: F.linear(x, d.weights(7, d.w), d.of(None, d.floats(7))),
    "matmul": lambda x, d: x @ d.of(x.transpose(2, 3), x[0, 0, 0], x[0, :1].transpose(1, 2)),
    "addmm": lambda x, d: torch.addmm(d.floats(5), rows(x), d.floats(d.w, 5), beta=0.5, alpha=2),
    "baddbmm": lambda x, d: torch.baddbmm(d.floats(d.h), x[0], x[-1].transpose(1, 2), alpha=0.5),
    "einsum": lambda x, d: torch.einsum(d.of("nchw,nkhw->nck", "...w,...w", "abcd,aecf->fb"), x, x),
    "outer": lambda x, d: torch.outer(x[0, 0, 0], x[-1, 1, :, 2]),
    "cross": lambda x, d: linalg.cross(x[..., :3], x[..., -3:]),
    "cdist": lambda x, d: torch.cdist(x[0], d.floats(d.c, 3, d.w), d.of(1.0, 2.0)),
    "pairwise_distance": lambda x, d: F.pairwise_distance(x, x.flip(2)),
    "inverse": lambda x, d: linalg.inv(d.of(square(x), square(x)[0, 0])),
    "det": lambda x, d: linalg.det(x[..., :3, :3].tanh()),
    "attention": attend,
    "multi_head": lambda x, d: d.module(nn.MultiheadAttention, d.c, 2)(*[tokens(x)] * 3),
    "encoder": lambda x, d: d.module(nn.TransformerEncoderLayer, d.c, 2, 8, layer_norm_eps=0.1)(
        tokens(x)
    ),
    "decoder": decode,
    "weight_norm": lambda x, d: torch._weight_norm(x, d.floats(1, d.c, 1, 1), 1).mul(x.abs().max()),
    "dot": lambda x, d: (x[0, 0].mv(x[0, 1, 0]), x[0, 0, 0].dot(x[0, 0, 1])),
    "singular_values": lambda x, d: torch.svd(square(x)[..., 1:, :3])[1],
    "polar": lambda x, d: torch.view_as_real(torch.polar(x.abs(), x.tanh()) * torch.complex(x, -x)),
    "hann_window": lambda x, d: x * torch.hann_window(x.size(3), d.flag()),
    "fill_diagonal": lambda x, d: x[0, 0, :4, :4].clone().fill_diagonal_(2.0),
    "lstm": lambda x, d: recurrent(x, d, nn.LSTM),
    "gru": lambda x, d: recurrent(x, d, nn.GRU),
    "rnn": lambda x, d: recurrent(x, d, nn.RNN),
    "lstm_cell": lambda x, d: d.module(nn.LSTMCell, d.w, 5)(rows(x)),
    "gru_cell": lambda x, d: d.module(nn.GRUCell, d.w, 5)(rows(x)),
    "embedding_bag": bags,
    "pad": lambda x, d: F.pad(x, d.ints(-1, 3, d.of(2, 4)), value=d.of(0, 1.5)),
    "pad_border": lambda x, d: F.pad(x, d.ints(0, 3, 4), d.of("reflect", "replicate", "circular")),
    "pixel_shuffle": lambda x, d: F.pixel_shuffle(x.repeat(1, 2, 1, 1), 2),
    "pixel_unshuffle": lambda x, d: F.pixel_unshuffle(x[..., :4, :4], 2),
    "channel_shuffle": lambda x, d: F.channel_shuffle(x, 2),
    "unfold": lambda x, d: F.unfold(x, **window(d, 2)),
    "fold": fold,
    "windows": lambda x, d: x.unfold(d.int(2, 3), d.int(1, 4), d.int(1, 3)),
    "permute": lambda x, d: x.permute(*map(int, d.rng.permutation(4))),
    "movedim": lambda x, d: x.movedim(d.axis(), d.axis()),
    "reshape": lambda x, d: x.reshape(x.size(0), 2, -1, x.size(d.int(2, 3))),
    "unflatten": lambda x, d: x.unflatten(1, (2, -1)).flatten(2, 3),
    "squeeze": lambda x, d: x[:, :1].squeeze(d.of(1, -3)).unsqueeze(d.int(-3, 2)),
    "squeeze_all": lambda x, d: x[:, :1].squeeze().softmax(-1),
    "slice": lambda x, d: x[:, :, d.int(-9, 2) : d.int(3, 12), d.int(0, 2) :: d.int(1, 3)],
    "empty_slice": lambda x, d: torch.cat([x[..., 3:1].relu(), x, x[..., 99:]], 3),
    "select": lambda x, d: x[..., None, d.int(-4, 3), :],
    "narrow": lambda x, d: x.narrow(d.int(2, 3), d.int(-4, -2), 2),
    "flip": lambda x, d: x.flip(d.axes()),
    "rot90": lambda x, d: x.rot90(d.int(1, 3), (2, 3)),
    "roll": lambda x, d: x.roll(*d.of((d.ints(-9, 9), (3, 1)), (d.int(-9, 9),))),
    "repeat": lambda x, d: x.repeat(*d.ints(1, 2, d.int(4, 5))),
    "repeat_interleave": lambda x, d: x.repeat_interleave(d.of(2, d.indices(3, d.w)), 3),
    "expand": lambda x, d: x[:, :1].expand(-1, 4, -1, -1),
    "cat": lambda x, d: d.of(torch.cat, torch.stack)([x, x.relu(), -x], d.axis()),
    "split": lambda x, d: d.of(x.split, x.chunk, x.tensor_split)(d.int(1, 3), d.int(1, 3)),
    "unbind": lambda x, d: x.unbind(1),
    "triangle": lambda x, d: d.of(x.triu, x.tril)(d.int(-3, 3)),
    "as_strided": lambda x, d: x.contiguous().as_strided((3, 4), d.ints(1, 3), d.int(0, 3)),
    "meshgrid": lambda x, d: torch.meshgrid(x[0, 0, 0], x[0, 1, 1], indexing=d.of("ij", "xy")),
    "index": lambda x, d: x[:, d.indices(d.c, 3, 1) - d.c, :, d.indices(d.w, 4)],
    "index_select": lambda x, d: x.index_select(2, d.indices(d.h, 5)),
    "gather": lambda x, d: x.gather(3, d.indices(d.w, d.n, d.c, d.h, 5)),
    "take_along_dim": lambda x, d: x.take_along_dim(d.indices(d.h, 1, 1, 4, d.w), 2),
    "scatter": lambda x, d: x.scatter(3, d.indices(d.w, d.n, d.c, d.h, 1), d.of(2.5, -x)),
    "scatter_add": lambda x, d: x.scatter_add(2, d.indices(d.h, *d.shape), x.flip(3)),
    "scatter_reduce": scatter_reduce,
    "index_add": lambda x, d: x.index_add(2, d.indices(d.h, d.h), x.flip(3), alpha=2),
    "index_copy": lambda x, d: x.clone().index_copy_(3, torch.arange(d.w).flip(0), x),
    "index_fill": lambda x, d: x.index_fill(3, d.distinct(d.w), -1.0),
    "index_put": lambda x, d: x.index_put((d.indices(d.n, 4), d.indices(d.c, 4)), x[0, 0], True),
    "assign_slice": lambda x, d: assign(x, np.s_[..., 1 : d.int(2, 9) : d.int(1, 2)], x[..., :1]),
    "assign_items": lambda x, d: assign(x, np.s_[:, :, d.distinct(d.h)], 3.0),
    "slice_scatter": lambda x, d: x.slice_scatter(-x[:, :, 1::2], 2, 1, None, 2),
    "select_scatter": lambda x, d: x.select_scatter(x[..., 0], 3, d.int(-4, 3)),
    "masked_fill": lambda x, d: x.masked_fill(d.floats(d.h, d.w) > 0, d.of(0.0, -3.0)),
    "masked_scatter": lambda x, d: x.masked_scatter(d.floats(d.h, d.w) > 0, x.flip(3)),
    "arange": lambda x, d: torch.arange(d.of(0, -1.5), x.size(3), d.of(1, 0.3, 2)) * x[0, 0, 0, 0],
    "linspace": lambda x, d: x + torch.linspace(-1, d.real(0, 2), x.size(3)),
    "eye": lambda x, d: x + torch.eye(x.size(2), x.size(3)),
    "full": lambda x, d: x.new_full((x.size(2), 1), 1.5) * x + torch.ones_like(x),
    "double": lambda x, d: (x.double() * 3 + x).float(),
    "rfft": lambda x, d: torch.view_as_real(
        fft.rfft(x, d.of(None, 3, 8), d.int(1, 3), d.of("backward", "ortho", "forward"))
    ),
    "irfft": lambda x, d: fft.irfft(torch.complex(x, x.flip(2)), d.of(None, 5, 12), d.int(2, 3)),
    "fft_filter": lambda x, d: fft.irfft2(fft.rfft2(x) * d.floats(d.h, 1), x.shape[2:]),
    "fftn": lambda x, d: d.of(fft.fftn, fft.ifftn)(torch.complex(x, -x), dim=d.axes()).abs(),
    "stft": stft,
    "istft": istft,
    "deform_conv": deform,
    "roi_align": lambda x, d: vision.roi_align(
        x, d.boxes(3), d.ints(1, 5), d.of(0.5, 1.0), d.int(-1, 3), d.flag()
    ),
    "box_iou": lambda x, d: vision.box_iou(d.boxes(4)[:, 1:] + x[0, 0, :4, :1], d.boxes(3)[:, 1:]),
    "box_convert": lambda x, d: vision.box_convert(rows(x)[:, :4], "cxcywh", "xyxy"),
    "squeeze_excitation": lambda x, d: d.module(vision.SqueezeExcitation, d.c, 3)(x),
    "loop": lambda x, d: accumulate(x),
    "loop_with_branch": lambda x, d: fill_rows(x),
    "growing_loop": lambda x, d: grow(x, d.int(0, 3)),
}

# These jump, so they take only the module's input, which has the same bits in every engine.
ABRUPT = {
    **applying(torch, "floor ceil round trunc sign isnan isinf isfinite"),
    **applying(torch, "nonzero logical_not"),
    **applying(torch, "bitwise_not", whole),
    **pairing("eq ne lt le gt ge logical_and logical_or logical_xor atan2"),
    **pairing("fmod remainder floor_divide", right=lambda x: x.abs().round() + 2),
    **pairing("fmod:int remainder:int floor_divide:int div:int", whole, nonzero_integers),
    **pairing("bitwise_and bitwise_or bitwise_xor add:int mul:int", whole, whole),
    **pairing("bitwise_left_shift", whole, lambda x: classes(x, 4)),
    **pairing("add:mixed mul:mixed maximum:mixed lt:mixed", whole),
    **reducing("max min argmax argmin"),
    **reducing("any all", lambda x: x > 0),
    **reducing("sum:int amax:int", whole, several=True),
    **reducing("sum:bool", lambda x: x > 0, several=True),
    **by_axes("max_pool_indices", max_pool, indices=True),
    **by_axes("adaptive_max_pool_indices", adaptive_pool, "max", return_indices=True),
    "truncating_div": lambda x, d: torch.div(whole(x), d.of(3, -2), rounding_mode="trunc"),
    "integer_power": lambda x, d: whole(x) ** 2,
    "integer_cumsum": lambda x, d: d.of(whole(x), x > 0).cumsum(d.axis()),
    "integer_matmul": lambda x, d: whole(x) @ whole(x).transpose(2, 3),
    "integer_arange": lambda x, d: torch.arange(x.size(3), d.int(-3, 2), -d.int(1, 3)),
    "cast": lambda x, d: whole(x).abs().to(d.of(torch.uint8, torch.int8, torch.int32, torch.bool)),
    "where": lambda x, d: torch.where(x > 0, x.flip(3), d.of(0.5, x[:, :1])),
    "masked_select": lambda x, d: d.of(x.masked_select(x > 0.5), x[x[..., 0] > 0]),
    "assign_masked": lambda x, d: assign(x, x < 0, 7.0),
    "topk": lambda x, d: x.topk(d.int(1, 4), d.int(2, 3), d.flag()).values,
    "sort": lambda x, d: tamed(x).sort(dim=d.axis(), descending=d.flag(), stable=True),
    "argsort": lambda x, d: tamed(x).argsort(dim=d.axis(), descending=d.flag(), stable=True),
    "fractional_max_pool": fractional_pool,
    "angle": lambda x, d: torch.complex(x, x.flip(3)).angle(),
    "shift": lambda x, d: whole(x) >> d.int(0, 3),
    "nonzero_tuple": lambda x, d: x[torch.where(x > 1)],
    "fake_quantize_channels": fake_quantize_channels,
    "uniform": lambda x, d: torch.rand_like(x).floor() + torch.randint(3, 4, x.shape),
    "normal": lambda x, d: torch.randn_like(x).isfinite(),
    "bernoulli": lambda x, d: (x > 0).float().bernoulli(),
    "permutation": lambda x, d: torch.randperm(x.size(3)).sort().values,
    "kthvalue": lambda x, d: x.kthvalue(d.int(1, 4), 3).values,
    "unique": lambda x, d: whole(x).unique(return_inverse=True, return_counts=True),
    "one_hot": lambda x, d: F.one_hot(classes(x, 5), d.of(-1, 6)),
    "embedding": lambda x, d: F.embedding(classes(x, 7), d.floats(7, 3)),
    "bag_of_words": lambda x, d: d.module(nn.EmbeddingBag, 7, 3)(rows(classes(x, 7))),
    "bincount": lambda x, d: classes(x, 7).flatten().bincount(minlength=d.int(0, 9)),
    "histc": lambda x, d: tamed(x).histc(d.int(1, 8), *d.of((0, 0), (-1, 2))),
    "bucketize": lambda x, d: torch.bucketize(x, torch.arange(-2.0, 3), right=d.flag()),
    "searchsorted": lambda x, d: torch.searchsorted(
        d.floats(*d.of((), d.shape[:3]), 5).round().sort().values, x, right=d.flag()
    ),
    "multinomial": lambda x, d: F.one_hot(rows(classes(x, 5))[:, 0], 5).float().multinomial(1),
    "fake_quantize": lambda x, d: torch.fake_quantize_per_tensor_affine(x, 0.037, 100, 0, 255),
    "quantize": lambda x, d: torch.quantize_per_tensor(x, 0.037, 100, torch.quint8).dequantize(),
    "nms": suppress,
    "branch": lambda x, d: branch(x, d.real(-1, 1)),
    "while": lambda x, d: halve(x, d.int(0, 4)),
}

# The converter takes these only from torch.export, and those only from a trace.
EXPORT_ONLY = {"index_fill", "index_put", "slice_scatter", "select_scatter"}
TRACE_ONLY = {"det", "lstm_cell", "gru_cell", "one_hot", "branch", "while"}

# IR does not say what their layers make of NaN.
NO_NAN = {"min", "argmin", "max", "argmax", "topk", "kthvalue", "fake_quantize", "quantize"}
NO_NAN |= {"fake_quantize_channels", "fractional_max_pool"}
# The peers let NaN through a weight of 0, and inferq leaves such a pixel out.
NO_NAN |= {name for name in SMOOTH if name.endswith("_resize") or name.startswith("smooth_")}
