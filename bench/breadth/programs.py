"""Cases for control flow, sequences, signals, detection, classical models and text."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bench.breadth.case import (
    LEARNING,
    Case,
    Family,
    Operand,
    Size,
    fed,
    fixed,
    graph,
    node,
    weights,
)
from bench.breadth.tensors import block
from bench.inputs import TIMING_SEED, Array


def control(size: Size) -> Iterator[Case]:
    branches = """y0 = If (x0) <then_branch = a () => (float[] t) { t = Relu(x1) },
                                else_branch = b () => (float[] e) { e = Neg(x1) }>"""
    yield graph(
        "If f32", branches.replace("float[] ", ""), fed("bool", ()), fed("f32", block(size))
    )
    turns = fed("i64", (), size(3, 301), size(4, 302))
    loop = """{results} = Loop (x0, x1, x2) <body = b (int64 i, bool on, state) => (go, {gives}) {{
                go = Identity(on) {body} }}>"""
    width = size(4, 72)
    operands = turns, fixed(True, "bool"), fed("f32", (1, width)), weights("f32", (width, width))
    text = loop.format(results="y0", gives="next", body="next = Add(state, state)")
    yield graph("Loop i64 of scalars", text, *operands[:2], fed("i64", ()))
    body = (
        "product = MatMul(state, x3) moved = Add(product, x2) next = Tanh(moved) each = Neg(next)"
    )
    text = loop.format(results="y0, y1", gives="next, each", body=body)
    yield graph("Loop f32 of a cell", text, *operands, outputs=2)
    scan = """y0, y1 = Scan (x0, x1) <num_scan_inputs = 1, body = b (sum, row) => (next, each) {
                next = Add(sum, row) each = Mul(next, row) }>"""
    yield graph(
        "Scan f32", scan, fed("f32", (width,)), fed("f32", (size(3, 301), width)), outputs=2
    )


def sequences(size: Size) -> Iterator[Case]:
    data = fed("f32", block(size))
    for place, axis in {"outer": 0, "middle": 1}.items():
        text = f"""parts = SplitToSequence <axis = {axis}> (x0)
                   y0 = ConcatFromSequence <axis = {axis}> (parts)"""
        yield graph(f"SplitToSequence f32 {place}", text, data)
    text = """two = SequenceConstruct(x0, x1) three = SequenceInsert(two, x0)
              rest = SequenceErase(three, x2) y0 = SequenceAt(rest, x2) y1 = SequenceLength(rest)"""
    yield graph("SequenceInsert f32", text, data, data, fed("i64", (), 0, 2), outputs=2)
    text = """empty = SequenceEmpty()
              all = Loop (x0, x1, empty) <body = b (int64 i, bool on, list) => (go, longer) {
                go = Identity(on) item = Relu(x2) longer = SequenceInsert(list, item) }>
              y0 = ConcatFromSequence <axis = 0, new_axis = 1> (all)"""
    turns = fed("i64", (), size(3, 101), size(4, 102))
    yield graph(
        "SequenceInsert f32 in a loop", text, turns, fixed(True, "bool"), fed("f32", (200,))
    )
    text = "held = Optional(x0) y0 = OptionalGetElement(held) y1 = OptionalHasElement(held)"
    yield graph("Optional f32", text, data, outputs=2)


def signal(size: Size) -> Iterator[Case]:
    rows = size(1, 41)
    for name, length in {"power of 2": size(8, 1024), "other length": size(6, 400)}.items():
        yield node(f"DFT f32 {name}", fed("f32", (rows, length, 2)), error=1e-3)
        yield node(f"DFT f32 real, {name}", fed("f32", (rows, length, 1)), onesided=1, error=1e-3)
        audio, window = fed("f32", (1, length * size(2, 20), 1)), weights("f32", (length,), 0, 1)
        yield node(f"STFT f32 {name}", audio, fixed(length // 2), window, error=1e-3)
    yield node("DFT f64 inverse", fed("f64", (rows, size(8, 1024), 2)), inverse=1)
    length = size(8, 4000)
    yield node("HannWindow f32", fed("i64", (), length, length + 1))
    bands = fed("i64", (), size(2, 80), size(3, 81))
    limits = fixed(20, "f32"), fixed(7600, "f32")
    yield node("MelWeightMatrix f32", bands, fixed(size(16, 2048)), fixed(16000), *limits)


def _boxes(count: int, extent: float, batch: tuple[int, ...] = ()) -> Operand:
    def draw(generator: np.random.Generator) -> Array:
        corners = generator.uniform(0, 0.7 * extent, (*batch, count, 2))
        ends = corners + generator.uniform(0.05 * extent, 0.3 * extent, corners.shape)
        return np.concatenate([corners, ends], -1).astype(np.float32)

    return Operand(draw)


def detection(size: Size) -> Iterator[Case]:
    count = size(9, 3001)
    for name, (classes, least) in {"one class": (1, 0.1), "classes": (size(2, 21), 0.95)}.items():
        scores = fed("f32", (1, classes, count), 0, 1)
        limits = fixed([200]), fixed([0.45], "f32"), fixed([least], "f32")
        yield node(f"NonMaxSuppression {name}", _boxes(count, 1, (1,)), scores, *limits)
    side, regions = size((8, 2), (51, 67))
    features = fed("f32", (1, size(2, 44), side, side))
    pooled: dict[str, Any] = {"output_height": 7, "output_width": 7}
    operands = features, _boxes(regions, side), fed("i64", (regions,), 0, 1)
    yield node("RoiAlign f32", *operands, sampling_ratio=2, **pooled)
    yield node("RoiAlign f32 adaptive", *operands, **pooled)
    placed = Operand(
        lambda generator: np.pad(_boxes(regions, side).draw(generator), [(0, 0), (1, 0)])
    )
    yield node("MaxRoiPool f32", features, placed, pooled_shape=[7, 7])


def _trees(prefix: str, trees: int, depth: int, features: int, targets: int) -> dict[str, Any]:
    """The attributes of full trees, whose leaves each add to one target."""
    generator = np.random.default_rng(TIMING_SEED)
    each = 2 ** (depth + 1) - 1
    tree, number = np.divmod(np.arange(trees * each), each)
    leaf = number >= each // 2
    arrays = {
        "nodes_treeids": tree,
        "nodes_nodeids": number,
        "nodes_featureids": generator.integers(0, features, tree.size),
        "nodes_values": generator.uniform(-1, 1, tree.size),
        "nodes_modes": np.where(leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_truenodeids": np.where(leaf, 0, 2 * number + 1),
        "nodes_falsenodeids": np.where(leaf, 0, 2 * number + 2),
        f"{prefix}_treeids": tree[leaf],
        f"{prefix}_nodeids": number[leaf],
        f"{prefix}_ids": tree[leaf] % targets,
        f"{prefix}_weights": generator.random(leaf.sum()),
    }
    return {name: array.tolist() for name, array in arrays.items()}


def _floats(count: int) -> list[float]:
    return [float(value) for value in np.random.default_rng(TIMING_SEED).uniform(-1, 1, count)]


def learning(size: Size) -> Iterator[Case]:
    rows, width = size((1, 4), (2003, 29))
    table, classes = fed("f32", (rows, width)), [0, 1, 2]

    def model(name: str, *operands: Operand, **attributes: Any) -> Case:
        return node(name, *operands, domain=LEARNING, **attributes)

    count, depth = size((3, 2), (90, 6))
    trees = _trees("target", count, depth, width, 1)
    yield model("TreeEnsembleRegressor f32", table, n_targets=1, **trees)
    yield model("TreeEnsembleRegressor f32 one row", fed("f32", (1, width)), n_targets=1, **trees)
    trees = _trees("class", count, depth, width, len(classes))
    classifying: dict[str, Any] = {"post_transform": "SOFTMAX", "outputs": 2}
    yield model(
        "TreeEnsembleClassifier f32", table, classlabels_int64s=classes, **trees, **classifying
    )
    yield model("LinearRegressor f32", table, coefficients=_floats(width), intercepts=[0.5])
    linear: dict[str, Any] = {"coefficients": _floats(3 * width), "intercepts": _floats(3)}
    yield model("LinearClassifier f32", table, classlabels_ints=classes, **linear, **classifying)
    each = size(2, 40)
    kernel: dict[str, Any] = {"kernel_type": "RBF", "kernel_params": [0.05, 0.0, 3.0]}
    kernel["support_vectors"] = _floats(3 * each * width)
    vectors: dict[str, Any] = {"coefficients": _floats(3 * each), "rho": [0.1]}
    yield model("SVMRegressor f32", table, n_supports=3 * each, **vectors, **kernel)
    vectors = {
        "coefficients": _floats(6 * each),
        "rho": _floats(3),
        "vectors_per_class": [each] * 3,
    }
    yield model(
        "SVMClassifier f32", table, classlabels_ints=classes, outputs=2, **vectors, **kernel
    )
    yield model("Scaler f32", table, offset=_floats(width), scale=_floats(width))
    yield model("Normalizer f32", table, norm="L2")
    yield model("Binarizer f32", table, threshold=0.5)
    yield model(
        "Imputer f32", table, imputed_value_floats=_floats(width), replaced_value_float=np.nan
    )
    yield model("ArrayFeatureExtractor f32", table, fixed([0, 3, 1]))
    yield model("FeatureVectorizer f32", table, table, inputdimensions=[width, width])
    keys = list(range(size(4, 300)))
    codes = fed("i64", (rows,), 0, len(keys))
    yield model("OneHotEncoder i64", codes, cats_int64s=keys)
    yield model("LabelEncoder i64", codes, keys_int64s=keys, values_int64s=keys[::-1])
    yield model("ZipMap f32", fed("f32", (rows, 3)), classlabels_int64s=classes)


def text(size: Size) -> Iterator[Case]:
    count, vocabulary = size(3, 5003), [f"Word{number}" for number in range(size(4, 900))]

    def phrases(length: int) -> Operand:
        def draw(generator: np.random.Generator) -> Array:
            words = generator.choice(vocabulary, (count, length))
            return np.array([" ".join(row) for row in words], object)

        return Operand(draw)

    numbers = list(range(len(vocabulary)))
    yield node("StringConcat", phrases(1), phrases(2))
    yield node("StringSplit", phrases(5), outputs=2)
    lowering: dict[str, Any] = {"case_change_action": "LOWER", "locale": "C"}
    yield node("StringNormalizer", phrases(1), stopwords=vocabulary[:2], **lowering)
    yield node("Equal strings", phrases(1), phrases(1))
    yield node("Gather strings", phrases(1), fed("i64", (count,), 0, count))
    mapping: dict[str, Any] = {"keys_strings": vocabulary, "values_int64s": numbers}
    yield node("LabelEncoder strings", phrases(1), domain=LEARNING, **mapping)
    mapping = {"cats_strings": vocabulary, "cats_int64s": numbers}
    yield node(
        "CategoryMapper to strings",
        fed("i64", (count,), 0, len(numbers)),
        domain=LEARNING,
        **mapping,
    )


FAMILIES: dict[str, Family] = {
    "control flow": control,
    "sequences": sequences,
    "signal": signal,
    "detection": detection,
    "trees and linear models": learning,
    "text": text,
}
