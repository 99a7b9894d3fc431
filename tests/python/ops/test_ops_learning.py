"""The operators of ai.onnx.ml against ONNX Runtime, and the random ones against their laws."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import inferq
from sampling import floats, ints, maybe, pick, seeds
from support import DEVICES, assert_same, check_model, make_model, operator_model, run_inferq

MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
FEATURES = 4


def learning_model(op, operands, *, version=3, **options):
    serialized, inputs = operator_model(op, operands, dynamic=True, domain="ai.onnx.ml", **options)
    model = onnx.load_from_string(serialized)
    model.opset_import[1].version = version
    return model.SerializeToString(), inputs


def check(op, operands, **options):
    check_model(*learning_model(op, operands, **options), context=str(options)[-300:])


def grow(rng, depth):
    """A tree as nested pairs, with None for a leaf."""
    return (grow(rng, depth - 1), grow(rng, depth - 1)) if depth and rng.random() < 0.8 else None


def samples(rng, dtype=np.float32):
    """Rows that often equal a split, and are sometimes not finite."""
    values = [-2, -1, -0.0, 0.5, 1, 2, 2.5] * 3 + [np.nan, np.inf, -np.inf]
    return rng.choice(values, (pick(rng, 1, 7, 300), FEATURES)).astype(dtype)


def named_trees(rng, kind, targets, weigh):
    """The attributes of the older ensembles. Every leaf has a weight for each of `targets`."""
    nodes, votes = [], []

    def add(tree, shape):
        node = [
            tree,
            sum(other[0] == tree for other in nodes),
            "LEAF",
            0,
            0.0,
            0,
            0,
            pick(rng, 0, 1),
        ]
        nodes.append(node)
        if shape:
            node[2:5] = pick(rng, *MODES), ints(rng, 0, FEATURES - 1), float(ints(rng, -2, 2))
            node[6], node[5] = add(tree, shape[0]), add(tree, shape[1])
        else:
            votes.extend((tree, node[1], target, float(weigh())) for target in targets)
        return node[1]

    for tree in range(pick(rng, 1, 3, 20)):
        add(tree, grow(rng, 5))
    names = ["treeids", "nodeids", "modes", "featureids", "values", "truenodeids", "falsenodeids"]
    names = [f"nodes_{name}" for name in [*names, "missing_value_tracks_true"]]
    names += [f"{kind}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*votes, strict=True)]
    return dict(zip(names, columns, strict=True))


@seeds(20)
def test_tree_regressor(rng):
    targets, dtype = ints(rng, 1, 3), pick(rng, np.float32, np.float64)
    trees = named_trees(rng, "target", range(targets), lambda: pick(rng, 0, rng.normal()))
    if dtype == np.float64:
        splits = np.array(trees.pop("nodes_values")) - 1e-12
        trees["nodes_values_as_tensor"] = numpy_helper.from_array(splits)
    trees["aggregate_function"] = pick(rng, "SUM", "AVERAGE", "MIN", "MAX")
    trees["base_values"] = maybe(rng, floats(rng, targets).tolist())
    trees["post_transform"] = pick(rng, "NONE", "SOFTMAX", "LOGISTIC") if targets > 1 else "NONE"
    check("TreeEnsembleRegressor", [samples(rng, dtype)], n_targets=targets, **trees)


@seeds(20)
def test_tree_classifier(rng):
    classes = pick(rng, 2, 2, 3, 5)
    is_boosted = pick(rng, False, True)
    weigh = rng.normal if is_boosted else lambda: rng.random() / 3
    trees = named_trees(rng, "class", range(1 if classes == 2 else classes), weigh)
    trees["classlabels_int64s"] = rng.permutation(9)[:classes].tolist()
    if is_boosted:
        trees["class_weights"] = (-1.0, *trees["class_weights"][1:])
        trees["post_transform"] = pick(rng, "NONE", "LOGISTIC" if classes == 2 else "SOFTMAX")
        trees["base_values"] = maybe(rng, floats(rng, 1 if classes == 2 else classes).tolist())
    check("TreeEnsembleClassifier", [samples(rng)], outputs=2, **trees)


@seeds(16)
def test_tree_ensemble(rng):
    nodes, leaves = [], []

    def add(shape):
        if not shape:
            leaves.append(rng.normal())
            return 1, len(leaves) - 1
        index = len(nodes)
        nodes.append(None)
        nodes[index] = (*add(shape[0]), *add(shape[1]))
        return 0, index

    roots = [add((grow(rng, 3), grow(rng, 3)))[1] for _ in range(ints(rng, 1, 4))]
    names = [f"nodes_{side}{what}" for side in ("true", "false") for what in ("leafs", "nodeids")]
    trees = dict(zip(names, zip(*nodes, strict=True), strict=True))
    modes, dtype = rng.integers(0, 7, len(nodes)), pick(rng, np.float32, np.float64)
    # ONNX's evaluation takes a member 0 for the end of its set.
    members = [[*rng.choice([-2, -1, 1, 2], ints(rng, 1, 3)), np.nan] for _ in modes[modes == 6]]
    tensors = {
        "nodes_modes": modes.astype(np.uint8),
        "nodes_splits": rng.integers(-2, 3, len(nodes)).astype(dtype),
        "leaf_weights": np.array(leaves, dtype),
    }
    if members:
        tensors["membership_values"] = np.concatenate(members).astype(dtype)
    trees |= {name: numpy_helper.from_array(array) for name, array in tensors.items()}
    trees["nodes_featureids"] = ints(rng, 0, FEATURES - 1, len(nodes))
    trees["nodes_missing_value_tracks_true"] = ints(rng, 0, 1, len(nodes))
    trees |= {"leaf_targetids": ints(rng, 0, 1, len(leaves)), "n_targets": 2, "tree_roots": roots}
    trees["aggregate_function"] = ints(rng, 0, 1)
    model, inputs = learning_model("TreeEnsemble", [samples(rng, dtype)], version=5, **trees)
    # ONNX Runtime departs from ONNX's own evaluation on some of these trees.
    expected = ReferenceEvaluator(model).run(None, inputs)
    for device in DEVICES:
        assert_same(run_inferq(model, inputs, device=device), expected)


STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_featureids": [0, 0, 0],
    "nodes_values": [0.0, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "target_treeids": [0],
    "target_nodeids": [1],
    "target_ids": [0],
    "target_weights": [1.0],
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "not a tree"),
        ({"nodes_truenodeids": [7, 0, 0]}, "child does not exist"),
        ({"nodes_featureids": [9, 0, 0]}, "out of data bounds"),
        ({"nodes_featureids": [0]}, "nodes_featureids has 1 values but must have 3"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, 'mode "BRANCH" is not supported'),
        ({"target_ids": [1]}, "out of range"),
        ({"target_nodeids": [5]}, "node that does not exist"),
    ],
)
def test_damaged_trees_are_refused(rng, change, message):
    with pytest.raises(inferq.Error, match=message):
        run_inferq(*learning_model("TreeEnsembleRegressor", [samples(rng)], **(STUMP | change)))


@seeds(12)
def test_linear_models(rng):
    x = (3 * floats(rng, 6, FEATURES)).astype(pick(rng, np.float32, np.float64, np.int64))
    count = ints(rng, 1, 4)
    options = {
        "coefficients": floats(rng, count * FEATURES).tolist(),
        "intercepts": floats(rng, count).tolist(),
        "post_transform": pick(rng, "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO") if count > 1 else "NONE",
    }
    check("LinearRegressor", [x.astype(np.float32)], targets=count, **options)
    labels = rng.permutation(9)[: max(count, 2)].tolist()
    check("LinearClassifier", [x], outputs=2, classlabels_ints=labels, **options)


@seeds(8)
def test_support_vector_regressor(rng):
    count = pick(rng, 0, 3, 3, 9)
    options = {"coefficients": floats(rng, count or FEATURES).tolist(), "rho": [0.3]}
    options |= {"n_supports": count, "one_class": pick(rng, 0, 0, 1)}
    if count:
        options["support_vectors"] = floats(rng, count * FEATURES).tolist()
        options["kernel_type"] = pick(rng, "LINEAR", "POLY", "RBF", "SIGMOID")
    check("SVMRegressor", [floats(rng, 5, FEATURES)], kernel_params=[0.3, 0.5, 3.0], **options)


@seeds(16)
def test_support_vector_classifier(rng):
    sizes = ints(rng, 1, 4, ints(rng, 2, 5))
    classes, count = len(sizes), sum(sizes)
    options = {
        "classlabels_ints": rng.permutation(9)[:classes].tolist(),
        "vectors_per_class": sizes,
        "support_vectors": floats(rng, count * FEATURES).tolist(),
        "coefficients": floats(rng, (classes - 1) * count).tolist(),
        "rho": (floats(rng, classes * (classes - 1) // 2) / 4).tolist(),
        "kernel_type": pick(rng, "LINEAR", "POLY", "RBF", "SIGMOID"),
        "kernel_params": [0.3, 0.5, 2.0],
    }
    x = floats(rng, 20, FEATURES)
    check("SVMClassifier", [x], outputs=2, **options)
    slopes, offsets = (floats(rng, 2, len(options["rho"])) * [[pick(rng, 1, 30)], [1]]).tolist()
    x[0] = np.nan
    check("SVMClassifier", [x], outputs=2, prob_a=slopes, prob_b=offsets, **options)


def test_support_vector_classifier_without_vectors(rng):
    options = {"classlabels_ints": [4, 2, 7], "coefficients": floats(rng, 3 * FEATURES)}
    options |= {"rho": [0.3], "kernel_params": [0.0] * 3}
    check("SVMClassifier", [floats(rng, 20, FEATURES)], outputs=2, **options)


def test_probit():
    x = np.float32([[0, 1e-4], [0.02, 0.3], [0.5, 0.7], [0.999, 1], [-0.1, 1.1]])
    options = {"coefficients": [1.0, 0, 0, 1], "intercepts": [0.0, 0], "post_transform": "PROBIT"}
    check("LinearRegressor", [x], targets=2, **options)
    check("LinearClassifier", [x], outputs=2, classlabels_ints=[0, 1], **options)
    stump = STUMP | {"n_targets": 1, "target_weights": [0.1], "post_transform": "PROBIT"}
    check("TreeEnsembleRegressor", [np.float32([[-9] * FEATURES, [9] * FEATURES])], **stump)


@seeds(4)
def test_only_the_first_weight_of_a_leaf_counts_for_a_single_target(rng):
    trees = named_trees(rng, "target", [0, 0, 0], lambda: ints(rng, -1, 2))
    check("TreeEnsembleRegressor", [samples(rng)], n_targets=1, **trees)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distances(rng, metric, dtype):
    operands = [floats(rng, rows, FEATURES).astype(dtype) for rows in (5, 7)]
    check_model(*operator_model("CDist", operands, metric=metric, domain="com.microsoft"))


@seeds(8)
def test_preparing_features(rng):
    x = rng.integers(-2, 4, (5, FEATURES)).astype(pick(rng, np.float32, np.int64))
    x[0] = 0
    offset, scale = floats(rng, 2, pick(rng, 1, FEATURES)).tolist()
    check("Scaler", [x], offset=offset, scale=scale)
    check("Normalizer", [x], norm=pick(rng, "MAX", "L1", "L2"))
    check("Binarizer", [x.astype(np.float32)], threshold=1.0)
    check("ArrayFeatureExtractor", [pick(rng, x, x[1]), rng.integers(0, FEATURES, (2, 3))])
    check("FeatureVectorizer", [x, x[:, :2].copy()], inputdimensions=ints(rng, 1, 5, 2))
    check("FeatureVectorizer", [x.reshape(5, 2, 2)], inputdimensions=[3])
    check("OneHotEncoder", [x], cats_int64s=[3, -2, 0])
    check("OneHotEncoder", [x], cats_int64s=list(range(-2, 4)), zeros=0)
    replaced = pick(rng, 1.0, np.nan)
    check("Imputer", [samples(rng)], imputed_value_floats=scale, replaced_value_float=replaced)
    check("Imputer", [x.astype(np.int64)], imputed_value_int64s=[7], replaced_value_int64=1)
    keys = {"keys_floats": [2.0, 0.0]} if x.dtype == np.float32 else {"keys_int64s": [2, 0]}
    values = pick(rng, {"values_int64s": [5, 6]}, {"values_floats": [5.5, 6.5]})
    check("LabelEncoder", [x], default_float=maybe(rng, 3.0), **keys, **values)


@seeds(4)
def test_strings_as_categories_and_labels(rng):
    words = ["ash", "", "élan", "oak"]
    x, numbers = rng.choice(words, (5, 2)).astype(object), rng.integers(0, 5, (5, 2))
    fallbacks = {"default_int64": maybe(rng, 9), "default_string": maybe(rng, "none")}
    check("OneHotEncoder", [x], cats_strings=words[1:])
    check("LabelEncoder", [x], keys_strings=words[:3], values_int64s=[4, 5, 6], **fallbacks)
    check("LabelEncoder", [x], keys_strings=words[:2], values_strings=words[2:], **fallbacks)
    check("LabelEncoder", [numbers], keys_int64s=[3, 1], values_strings=words[:2], **fallbacks)
    for given in (x, numbers):
        check("CategoryMapper", [given], cats_strings=words[:3], cats_int64s=[3, 1, 0], **fallbacks)
        check("LabelEncoder", [given], version=1, classes_strings=words[:3], **fallbacks)
    weights = {"coefficients": floats(rng, 4 * FEATURES), "intercepts": floats(rng, 4)}
    rows = floats(rng, 6, FEATURES)
    check("LinearClassifier", [rows], outputs=2, classlabels_strings=words, **weights)


def test_an_unknown_category_can_be_an_error():
    with pytest.raises(inferq.Error, match="out of data bounds"):
        run_inferq(*learning_model("OneHotEncoder", [np.int64([1, 5])], cats_int64s=[1], zeros=0))


DRAWS = 100_000
# Six standard errors of a mean, for a deviation of 1.
SPREAD = 6 / DRAWS**0.5


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("like", ["", "Like"])
def test_random_numbers_follow_their_laws_and_are_new(device, like):
    inputs = {"x": np.zeros(DRAWS, np.float32)}
    sources, shape = (["x"], None) if like else ([], [DRAWS])
    normal = {"op_type": "RandomNormal" + like, "mean": 3.0, "scale": 2.0}
    uniform = {"op_type": "RandomUniform" + like, "low": -1.0, "high": 3.0}
    kinds = {"a": normal, "b": normal, "c": uniform, "d": uniform | {"seed": 5.0}}
    nodes = [
        helper.make_node(inputs=sources, outputs=[name], shape=shape, **kind)
        for name, kind in kinds.items()
    ]
    model = inferq.load(make_model(nodes, inputs, kinds), device=device)
    first, second = model(inputs), model(inputs)
    standard = (first["a"] - 3) / 2
    assert abs(standard.mean()) < SPREAD
    assert abs((abs(standard) < 1).mean() - 0.6827) < SPREAD / 2
    assert -1 <= first["c"].min() < first["c"].max() <= 3
    np.testing.assert_allclose(np.histogram(first["c"], 4)[0] / DRAWS, 0.25, atol=SPREAD / 2)
    for other in (first["b"], second["a"], np.roll(first["a"], 1)):
        assert abs(np.corrcoef(first["a"], other)[0, 1]) < SPREAD
    assert abs(np.corrcoef(first["d"], second["d"])[0, 1]) < SPREAD


@pytest.mark.parametrize("device", DEVICES)
def test_random_choices_follow_their_chances(device):
    chances = np.float32([0, 0.2, 0.7, 0.1, 0])
    model, inputs = operator_model("Bernoulli", [np.tile(chances, (DRAWS, 1))], dtype=7)
    (ones,) = run_inferq(model, inputs, device=device)
    assert ones.dtype == np.int64
    np.testing.assert_allclose(ones.mean(0), chances, rtol=3 * SPREAD)
    with np.errstate(divide="ignore"):
        model, inputs = operator_model("Multinomial", [np.log(chances[None])], sample_size=DRAWS)
    (classes,) = run_inferq(model, inputs, device=device)
    assert (classes.dtype, classes.shape) == (np.int32, (1, DRAWS))
    np.testing.assert_allclose(np.bincount(classes[0], None, 5) / DRAWS, chances, rtol=3 * SPREAD)
