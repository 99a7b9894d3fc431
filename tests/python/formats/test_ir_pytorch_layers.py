"""Layers that OpenVINO added for PyTorch's operators, in forms that its converter seldom writes."""

import itertools
import math

import numpy as np
import pytest

import inferq
from ir_support import constant, make_layer, ops, opset

ints = np.int32


@pytest.mark.parametrize("row", [(), (3,), (2, 3)])
def test_embedding_bags(ir, row):
    table = ir.input(6, *row)
    indices, weights = ir.given(ints([5, 0, 2, 2, 4, 1, 3]), ()), ir.input(7)
    offsets, ids = ir.given(ints([1, 3, 3, 6]), ()), ir.given(ints([0, 0, 2, 2, 2, 3, 7]), ())
    packed = ir.given(ints([[0, 5, 5], [3, 1, 2]]), ())
    options = [], [ints(4)], [ints(0), weights]
    ir.check(
        *(make_layer(3, "EmbeddingBagOffsetsSum", [table, indices, offsets, *o]) for o in options),
        *(
            make_layer(3, "EmbeddingSegmentsSum", [table, indices, ids, ints(5), *o])
            for o in options
        ),
        ops.embedding_bag_offsets(table, indices, offsets, reduction="mean"),
        ops.embedding_bag_offsets(table, indices, offsets, ints(2), reduction="mean"),
        make_layer(3, "EmbeddingBagPackedSum", [table, packed, ir.input(2, 3)]),
        ops.embedding_bag_packed(table, packed),
        ops.embedding_bag_packed(table, packed, reduction="mean"),
    )


def test_empty_bags_are_zeros_with_a_default_of_minus_one(static_ir):
    table = static_ir.given(np.float32([[1], [2], [np.nan]]))
    static_ir.save(ops.embedding_bag_offsets(table, ints([0, 1]), ints([0, 0, 2]), ints(-1)))
    static_ir.compare([np.float32([[0], [3], [0]])])


def test_segment_max(ir):
    ids = ir.given(ints([0, 0, 2, 3, 3]), ())
    rows = ir.input(5, 3), ir.given(ints([-3, -1, 4, -9, -9]), ())
    cases = itertools.product(rows, (None, ints(3), ints(6)), ("ZERO", "LOWEST"))
    ir.check(*(opset(16).segment_max(x, ids, count, fill) for x, count, fill in cases))


def test_scattered_reductions(ir):
    x, updates = ir.input(3, 4, 5), ir.input(3, 6, 2)
    places = ir.given(ir.rng.integers(-4, 3, (3, 6, 2)), ())
    cases = itertools.product(("sum", "prod", "min", "max", "mean"), (False, True))
    ir.check(*(ops.scatter_elements_update(x, places, updates, ints(1), *case) for case in cases))


def test_a_scattered_mean_of_integers_is_rounded_down(static_ir):
    """As in PyTorch. OpenVINO's CPU truncates it."""
    x, places, updates = static_ir.given(ints([9, 9, 9])), ints([0, 0, 1, 1]), ints([1, 2, -1, -2])
    static_ir.save(ops.scatter_elements_update(x, places, updates, ints(0), "mean", False))
    static_ir.compare([ints([1, -2, 9])])


def test_slice_scatter(ir):
    """OpenVINO crashes when it compiles this."""
    x = ir.input(4, 5, 6)
    start = ir.given(ints([-1, 1]))
    rows, block = ir.input(2, 5, 6), ir.input(2, 5, 3)
    ir.save(
        ops.slice_scatter(x, rows, ints([1]), ints([99]), ints([2])),
        ops.slice_scatter(x, block, start, ints([0, 3]), ints([-2, 1]), ints([-1, 0])),
    )
    first, second = ir.inputs["x0"].copy(), ir.inputs["x0"].copy()
    first[1::2], second[1:3, :, :0:-2] = ir.inputs["x2"], ir.inputs["x3"]
    ir.compare([first, second])


def test_search_sorted(ir):
    values = ir.given(np.round(ir.floats(2, 3, 9)), ())
    lists = [np.sort(np.round(ir.floats(*shape))) for shape in ((7,), (1,), (2, 3, 4))]
    lists = [ir.given(numbers, ()) for numbers in lists]
    ir.check(
        *(ops.search_sorted(s, values, right_mode=right) for s in lists for right in (False, True)),
        ops.search_sorted(ints([1, 3, 3, 8]), ir.given(ints([3, 0, 9]))),
    )


def test_histograms(ir):
    x, same = ir.given(np.round(4 * ir.floats(5, 9)) / 4, ()), ir.given(np.float32([2, 2, 2]))
    cases = (x, 4, -1, 1), (x, 7, 0, 0), (same, 3, 0, 0), (ir.given(ints([1, 5, 2, 9])), 3, 0, 6)
    ir.check(
        *(make_layer(17, "Histc", [v], bins=n, min=float(a), max=float(b)) for v, n, a, b in cases)
    )


def test_inverse(ir):
    stack = ir.given(ir.floats(2, 3, 5, 5) + 6 * np.eye(5, dtype=np.float32)[::-1], ())
    ir.check(ops.inverse(stack), ops.inverse(stack, True), ops.inverse(ir.input(1, 1)))


def test_inverse_of_erf(static_ir):
    roots = np.array([-3.5, -1, -1e-9, 0, 1e-200, 1e-3, 0.4, 0.5, 2.5])
    x = static_ir.given(np.array([*map(math.erf, roots), 1, -1, 1.5]))
    static_ir.save(make_layer(17, "ErfInv", [x]))
    static_ir.compare([np.array([*roots, np.inf, -np.inf, np.nan])], rtol=1e-10, atol=0)


def test_grouped_products(ir):
    rows, stack, matrices = ir.input(5, 4), ir.input(3, 2, 4), ir.floats(3, 6, 4)
    ir.save(
        make_layer(17, "GroupedMatMul", [rows, matrices, ir.given(ints([2, 2, 5]))]),
        make_layer(17, "GroupedMatMul", [stack, matrices]),
    )
    rows, stack = ir.inputs["x0"], ir.inputs["x1"]
    parts = rows[:2] @ matrices[0].T, rows[2:] @ matrices[2].T
    ir.compare([np.vstack(parts), stack @ matrices.transpose(0, 2, 1)])


def test_columns_to_image(ir):
    window = {"strides": [2, 1], "dilations": [1, 2], "pads_begin": [1, 0], "pads_end": [1, 0]}
    ir.check(
        ops.col2im(ir.input(2, 12, 12), ints([5, 6]), ints([2, 2]), **window),
        ops.col2im(ir.input(6, 9), ir.given(ints([4, 5])), ints([2, 3])),
    )


@pytest.mark.parametrize("size", [7, 8])
def test_inverse_short_time_fourier(ir, size):
    window = constant(np.abs(ir.floats(size - 2)) + 0.5)
    spectra = (
        ir.input(2, size // 2 + 1, 6, 2, fixed=[1, 3]),
        ir.input(size // 2 + 1, 3, 2, fixed=[2]),
    )
    cases = itertools.product(spectra, (False, True), (False, True), (None, ints(5), ints(30)))
    ir.check(*(opset(16).istft(x, window, ints(size), ints(3), *rest) for x, *rest in cases))


def test_fourier_transforms_of_computed_lengths(ir):
    """OpenVINO's CPU takes them only for real signals."""
    x = ir.input(3, 5, 6, 2, fixed=[3])
    sizes = [ir.given(ints(lengths)) for lengths in ([4, 9], [-1, -1])]
    ir.save(*(f(x, ints([1, 2]), s) for f in (ops.dft, ops.irdft) for s in sizes))
    signal, lengths = ir.inputs["x0"].view(np.complex64)[..., 0], ([4, 9], None)
    spectra = [np.fft.fft2(signal, s) for s in lengths]
    spectra = [np.stack([s.real, s.imag], -1) for s in spectra]
    ir.compare(
        [y.astype(np.float32) for y in (*spectra, *(np.fft.irfft2(signal, s) for s in lengths))]
    )


@pytest.mark.parametrize("padding", ["explicit", "same_upper", "same_lower"])
@pytest.mark.parametrize("blends", [False, True])
def test_deformable_convolution(ir, padding, blends):
    x, weights = ir.input(2, 4, 7, 6, fixed=[1]), ir.weights(6, 2, 2, 3)
    sizes = (4, 3) if padding == "explicit" else (4, 6)
    offsets, mask = ir.given(2 * ir.floats(2, 24, *sizes), [1]), ir.input(2, 12, *sizes, fixed=[1])
    window = [2, 1], [1, 0], [0, 1], [1, 2]
    ir.check(
        *(
            ops.deformable_convolution(x, offsets, weights, *window, m, padding, 2, 2, blends)
            for m in (None, mask)
        )
    )


def test_largest_samples_of_regions(ir):
    x = ir.input(2, 5, 8, 9, fixed=[1])
    regions = ir.given(np.float32([[0, 1, 7, 6], [-3, 2, 4, 12], [2.5, 2.5, 3, 3]]), [1])
    cases = itertools.product((0, 2), ("asymmetric", "half_pixel_for_nn", "half_pixel"))
    ir.check(
        *(ops.roi_align(x, regions, ints([1, 0, 1]), 2, 3, n, 0.9, "max", m) for n, m in cases)
    )


def test_promoted_types(static_ir):
    types = bool, np.uint8, np.int8, np.uint16, np.int32, np.uint32, np.int64, np.uint64, np.float32
    values = [static_ir.given(np.ones(shape, kind)) for kind in types for shape in ((), (2,))]
    pairs = itertools.product(values, values[::3], (False, True))
    layers = [ops.convert_promote_types(a, b, True, scalars) for a, b, scalars in pairs]
    static_ir.save(*layers)
    outputs = [output for layer in layers for output in layer.outputs()]
    static_ir.compare([np.ones(tuple(o.shape), o.element_type.to_dtype()) for o in outputs])


@pytest.mark.parametrize("logarithms", [False, True])
def test_multinomial(static_ir, logarithms):
    weights = np.tile(np.float32([0, 1, 6, 0, 3, 0]), (4000, 1))
    with np.errstate(divide="ignore"):
        x = static_ir.given(np.log(weights) if logarithms else weights)
    layers = [
        ops.multinomial(x, ints([3]), "i32", again, logarithms, 1, 2) for again in (True, False)
    ]
    model = inferq.load(static_ir.save(*layers))
    free, distinct = model(static_ir.inputs).values()
    assert (free.shape, free.dtype) == ((4000, 3), np.int32)
    assert (np.sort(distinct) == [1, 2, 4]).all() and set(free.flat) == {1, 2, 4}
    for draws in *free.T, distinct[:, 0]:
        assert np.allclose(np.bincount(draws, minlength=6) / 4000, weights[0] / 10, atol=0.03)
    assert abs(np.mean(distinct[distinct[:, 0] == 2, 1] == 4) - 0.75) < 0.04
    assert not np.array_equal(model(static_ir.inputs)[0], free)
