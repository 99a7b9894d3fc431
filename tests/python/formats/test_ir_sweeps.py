"""Layers whose rules hang on rounding or on masks, with random attributes, against OpenVINO."""

import itertools

import numpy as np
import pytest

import inferq
from ir_support import make_layer, ops

ints = np.int64
MAPPINGS = [
    "half_pixel",
    "pytorch_half_pixel",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "align_corners",
]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "simple"]


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_interpolation(ir, x, mode, antialias):
    rng = ir.rng
    axes = pick(rng, [[2, 3], [2, 3], [3, 2], [0, 1, 2, 3]])
    shape = np.array(ir.inputs[x.friendly_name].shape)[axes]
    is_spatial = np.array(axes) >= 2
    sizes = np.where(is_spatial, rng.integers(1, 30, len(axes)), shape)
    others = rng.choice([0.5, 0.75, 1, 1.05, 1.5, 2, 3, rng.uniform(0.3, 3)], len(axes))
    scales = np.float32(pick(rng, [sizes / shape, np.where(is_spatial, others, 1)]))
    kind = pick(rng, ["sizes", "scales"])
    version = 11 if "pillow" in mode else pick(rng, [4, 11])
    targets = [sizes, scales] if version == 4 else [sizes if kind == "sizes" else scales]
    padding = rng.integers(0, 3, (2, 2)) * (rng.random() < 0.2)
    return make_layer(
        version,
        "Interpolate",
        [x, *targets, ints(axes)],
        mode=mode,
        shape_calculation_mode=kind,
        coordinate_transformation_mode=pick(rng, MAPPINGS),
        nearest_mode=pick(rng, ROUNDINGS),
        antialias=antialias,
        cube_coeff=pick(rng, [-0.75, -0.5]),
        pads_begin=[0, 0, *padding[0].tolist()],
        pads_end=[0, 0, *padding[1].tolist()],
    )


@pytest.mark.parametrize(
    "mode", ["nearest", "linear_onnx", "linear", "cubic", "bilinear_pillow", "bicubic_pillow"]
)
def test_interpolation(ir, mode):
    images = [ir.input(1, 2, *sizes, fixed=[1]) for sizes in ((11, 14), (6, 21), (4, 10))]
    flags = [False, mode != "linear"] * 10
    ir.check(*(random_interpolation(ir, x, mode, flag) for x in images for flag in flags))


def test_antialiased_linear_interpolation(static_ir):
    """OpenVINO's CPU ignores the flag."""
    x = static_ir.input(1, 1, 11, 14)
    static_ir.check_reference(
        *(random_interpolation(static_ir, x, "linear", True) for _ in range(40))
    )


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_the_first_interpolation(static_ir, axes):
    x = static_ir.input(1, 2, *(5, 8, 3)[:axes])
    modes = ["nearest", "linear"] + ["cubic"] * (axes == 2)
    cases = itertools.product(modes, (False, True), ([0], [0, 0, 1]))
    options = {"axes": list(range(2, 2 + axes)), "pads_end": [0]}
    sizes = ints([9, 5, 7][:axes])
    static_ir.check(
        *(
            make_layer(
                1, "Interpolate", [x, sizes], mode=m, align_corners=a, pads_begin=p, **options
            )
            for m, a, p in cases
        )
    )


def test_nearest_pixels_on_ties(static_ir):
    lines = {size: static_ir.input(1, 1, 1, size) for size in (2, 6, 14, 22)}
    cases = itertools.product(lines, (3, 19, 23, 41), ("half_pixel", "align_corners"), ROUNDINGS)
    static_ir.check(
        *(
            ops.interpolate(
                lines[size],
                ints([1, wanted]),
                "nearest",
                "sizes",
                coordinate_transformation_mode=mapping,
                nearest_mode=rounding,
                axes=ints([2, 3]),
            )
            for size, wanted, mapping, rounding in cases
        )
    )


def random_pool(ir, x, kind, rounding):
    rng = ir.rng
    axes = ir.inputs[x.friendly_name].ndim - 2
    kernel = rng.integers(2, 5, axes)
    # No window lies wholly in the padding, where the layers' specification gives no value.
    pads = rng.integers(0, kernel - 1, (2, axes)) * (rng.random() < 0.6)
    options = {
        "kernel": kernel.tolist(),
        "strides": rng.integers(1, kernel - pads[1] + 1).tolist(),
        "pads_begin": pads[0].tolist(),
        "pads_end": pads[1].tolist(),
        "rounding_type": rounding,
        "auto_pad": pick(rng, ["explicit"] * 4 + ["valid", "same_upper", "same_lower"]),
    }
    version = pick(rng, [1, 8, 14] if kind == "MaxPool" else [1, 14, 16])
    version = max(version, 14) if rounding == "ceil_torch" else version
    if kind == "AvgPool":
        options["exclude-pad"] = bool(rng.integers(2))
    if version == 16 or (kind == "MaxPool" and version > 1):
        options["dilations"] = rng.integers(1, 3, axes).tolist()
    return make_layer(version, kind, [x], **options).output(0)


@pytest.mark.parametrize("rounding", ["floor", "ceil", "ceil_torch"])
@pytest.mark.parametrize("kind", ["AvgPool", "MaxPool"])
def test_pools(ir, kind, rounding):
    shapes = (2, 3, 12), (1, 1, 11, 8), (1, 16, 9, 10), (1, 2, 7, 8, 9)
    images = [ir.input(*shape, fixed=[1]) for shape in shapes]
    ir.check(*(random_pool(ir, x, kind, rounding) for x in images for _ in range(10)))


@pytest.mark.parametrize("kind", ["AvgPool", "MaxPool"])
def test_pools_of_integers(static_ir, kind):
    numbers = static_ir.rng.integers(0, 120, (1, 3, 7, 8))
    images = [static_ir.given(numbers.astype(t)) for t in (np.uint8, np.int8, np.int32, np.int64)]
    window = {"kernel": [3, 3], "strides": [2, 1], "pads_begin": [0, 0], "pads_end": [0, 0]}
    window |= {"exclude-pad": True} if kind == "AvgPool" else {}
    static_ir.check(*(make_layer(1, kind, [x], **window) for x in images))


def test_adaptive_pools_keep_no_data_in_its_bins(ir):
    image = ir.floats(1, 2, 7, 9)
    image[0, :, 3, 4] = np.inf, -np.inf
    x = ir.given(image, fixed=[1])
    ir.check(*(ops.adaptive_avg_pool(x, np.int32(size)) for size in ([3, 4], [7, 3], [9, 20])))


def test_adaptive_pools_find_the_first_largest(ir):
    shapes = (2, 3, 11), (1, 2, 7, 9), (1, 2, 4, 5, 6)
    images = [ir.given(ir.floats(*shape).round(), fixed=[1]) for shape in shapes]
    ir.check(
        *(
            ops.adaptive_max_pool(x, np.int32(size[: len(shape) - 2]), "i32")
            for x, shape in zip(images, shapes, strict=True)
            for size in ([1, 1, 1], [3, 4, 2], [12, 2, 6])
        )
    )


def random_strided_slice(ir, x, shape, extras):
    rng = ir.rng
    kinds = rng.choice(["span", "span", "shrink"], rng.integers(1, len(shape) + 1)).tolist()
    for extra in extras:
        if rng.random() < 0.5:
            kinds.insert(rng.integers(len(kinds) + 1), extra)
    # An index that is taken out must be in range, and a start before the axis is not defined.
    begin = [rng.integers(-3, 3 if kind == "shrink" else 8) for kind in kinds]
    lists = begin, rng.integers(-8, 8, len(kinds)), rng.choice([1, 1, 2, 3, -1, -2], len(kinds))
    lists = map(ints, lists)
    begin_mask, end_mask = rng.integers(0, 2, (2, len(kinds))).tolist()
    if "new" in extras:  # The reference evaluation ignores begin_mask where it takes an axis out.
        begin_mask = [bit * (kind != "shrink") for bit, kind in zip(begin_mask, kinds, strict=True)]
    masks = [[int(kind == name) for kind in kinds] for name in ("new", "shrink", "ellipsis")]
    return ops.strided_slice(x, *lists, begin_mask, end_mask, *masks)


def test_strided_slices(ir):
    shape = 4, 3, 6
    x = ir.input(*shape)
    ir.check(*(random_strided_slice(ir, x, shape, ["ellipsis"]) for _ in range(60)))


def test_strided_slices_with_new_axes(static_ir):
    """OpenVINO's CPU reads from the wrong place after a new axis."""
    shape, extras = (4, 3, 6), ["new", "new", "ellipsis"]
    x = static_ir.input(*shape)
    static_ir.check_reference(
        *(random_strided_slice(static_ir, x, shape, extras) for _ in range(60))
    )


def test_strided_slice_with_computed_steps(ir):
    x = ir.input(4, 5, 6)
    lists = [ir.given(np.int32(numbers)) for numbers in ([3, 1, 2], [0, 4, 9], [-2, 2, -1])]
    path = ir.save(ops.strided_slice(x, *lists, [0, 1, 1], [1, 0, 1]))
    assert np.array_equal(inferq.load(path)(ir.inputs)[0], ir.inputs["x0"][3::-2, :4:2, ::-1])


def test_ranges_count_in_floating_point(static_ir):
    def computed(bounds, output_type):
        return ops.range(*(static_ir.given(np.float32(b)) for b in bounds), output_type)

    whole = (0, 2.5, 1), (3, -1.2, -2), (-4, -3.9, 3)
    fractions = (0, 0.3, 0.1), (0, 0.9, 0.3), (1, 1.3, 0.1), (3.7, -1.2, -1.6), (0, 2.1, 0.7)
    static_ir.check(
        *(computed(bounds, kind) for bounds in whole for kind in ("i64", "i32", "f32")),
        *(computed(bounds, "f32") for bounds in fractions),
        *(ops.range(*np.float32(bounds), "i64") for bounds in whole),
        *(ops.range(*np.float32(bounds), "f32") for bounds in fractions),
        ops.range(ints(1), static_ir.given(np.int32(9)), ints(3), "f32"),
    )


def test_ranges_follow_the_specification(static_ir):
    """OpenVINO's CPU rounds each element of the first, and counts upward in the second."""
    cases = (0.5, 7.2, 2.5), (5, 1, 1)
    static_ir.save(*(ops.range(*map(static_ir.given, np.float32(c)), "i64") for c in cases))
    static_ir.compare([ints([0, 2, 4]), ints([])])


@pytest.mark.parametrize("version", [1, 7, 8])
def test_gathers_out_of_range(ir, version):
    numbers = np.int32([[0, -1, 5], [-6, 2, -5]])
    tables = ir.input(2, 5, 3), ops.constant(ir.floats(2, 5, 3))
    given = ir.given(numbers)
    ir.check(
        *(make_layer(version, "Gather", [table, given, ints(1)]) for table in tables),
        make_layer(version, "Gather", [tables[0], numbers, ints(1)]),
        make_layer(max(version, 7), "Gather", [tables[0], given, ints(1)], batch_dims=1),
        make_layer(version, "Gather", [ops.shape_of(tables[0]), ints([-1]), ints(0)]),
        make_layer(version, "Gather", [ops.shape_of(tables[0], "i32"), ints(-2), ints(0)]),
    )
