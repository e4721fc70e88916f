import numpy as np
import pytest
from support.compiled import run_compiled
from support.onnx_models import (
    assert_like_onnxruntime,
    by_onnxruntime,
    compiled,
    imported,
    interpreted,
    normal,
    one_node,
)
from support.vulkan import require_vulkan

import tensmith

MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
ROWS = np.where(normal(90, 4, seed=1) > 1.3, np.nan, np.round(normal(90, 4) * 2) / 2)


def forest(kind, targets, modes=MODES, depth=5, least=-1):
    """Unbalanced trees, whose splits the rows often hit exactly."""
    random, nodes, votes = np.random.default_rng(targets), [], []
    for tree in range(19):
        levels = [0]
        for node, level in enumerate(levels):  # which grows meanwhile
            if level == depth or random.random() < 0.25:
                nodes.append((tree, node, "LEAF", 0, 0.0, 0, 0, 0))
                votes += [(tree, node, k, random.uniform(least, 1) / 19) for k in range(targets)]
            else:
                test = (
                    str(random.choice(modes)),
                    int(random.integers(4)),
                    random.integers(-2, 3) / 2,
                )
                nodes.append((tree, node, *test, len(levels), len(levels) + 1, node % 2))
                levels += [level + 1] * 2
    names = "treeids nodeids modes featureids values truenodeids falsenodeids"
    names = [f"nodes_{name}" for name in [*names.split(), "missing_value_tracks_true"]]
    names += [f"{kind}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*votes, strict=True)]
    return dict(zip(names, map(list, columns), strict=True))


def regressor(rows=ROWS, **attributes):
    return one_node("ai.onnx.ml.TreeEnsembleRegressor", rows, symbolic=[0], **attributes)


def classifier(**attributes):
    return one_node("ai.onnx.ml.TreeEnsembleClassifier", ROWS, outputs=2, **attributes)


@pytest.mark.parametrize(
    "attributes",
    [
        forest("target", 1, MODES[:1]) | {"n_targets": 1, "aggregate_function": "AVERAGE"},
        forest("target", 3) | {"n_targets": 3, "base_values": [1.0, 2.0, 3.0]},
        forest("target", 1, depth=0) | {"n_targets": 1},
    ],
)
def test_regression_trees(attributes):
    assert_like_onnxruntime(*regressor(**attributes), run=compiled)


def test_trees_on_vulkan():
    require_vulkan()
    assert_like_onnxruntime(
        *regressor(n_targets=2, **forest("target", 2)),
        run=lambda model, x: run_compiled(imported(model), x, targets="vulkan"),
    )


@pytest.mark.parametrize(
    ("labels", "attributes"),
    [
        ([7, 3, 5], forest("class", 3) | {"post_transform": "SOFTMAX"}),
        ([2, 5], forest("class", 1) | {"post_transform": "LOGISTIC", "base_values": [0.1]}),
        ([2, 5], forest("class", 1, least=0)),
    ],
)
def test_classification_trees(labels, attributes):
    assert_like_onnxruntime(*classifier(classlabels_int64s=labels, **attributes), run=compiled)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda ids: {"nodes_truenodeids": [0] * len(ids)}, "a tree has a cycle"),
        (lambda ids: {"nodes_falsenodeids": [999] * len(ids)}, "has no node 999"),
        (lambda ids: {"nodes_featureids": [4] * len(ids)}, "need 5 features"),
        (lambda ids: {"nodes_modes": ["BRANCH_NEAR"] * len(ids)}, "mode is 'BRANCH_NEAR'"),
    ],
)
def test_broken_trees_are_refused(change, message):
    trees = forest("target", 1)
    with pytest.raises(tensmith.CompileError, match=message):
        imported(regressor(**trees | change(trees["nodes_nodeids"]))[0])


def test_trees_that_vote_for_one_class_each():
    trees = forest("class", 4)
    votes = zip(trees["class_treeids"], trees["class_ids"], trees["class_weights"], strict=True)
    trees["class_weights"] = [weight * (tree % 4 == k) for tree, k, weight in votes]
    assert_like_onnxruntime(*classifier(classlabels_int64s=[0, 1, 2, 3], **trees), run=compiled)


def test_dictionaries_have_their_keys_in_order():
    source, x = one_node("ai.onnx.ml.ZipMap", normal(2, 3), classlabels_int64s=[5, -1, 2])
    ours, [theirs] = tensmith.load(tensmith.compile(source))(x), by_onnxruntime(source, x)
    assert [[*each.items()] for each in ours] == [[*each.items()] for each in theirs]


def machine(op, rows_of_coefficients, pairs, **attributes):
    return one_node(
        f"ai.onnx.ml.{op}",
        normal(9, 4),
        symbolic=[0],
        support_vectors=normal(7 * 4).tolist(),
        coefficients=normal(7 * rows_of_coefficients).tolist(),
        rho=normal(pairs).tolist(),
        kernel_params=[0.25, 0.5, 3.0],
        **attributes,
    )


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_support_vector_regression(kernel):
    attributes = {"kernel_type": kernel, "one_class": int(kernel == "LINEAR")}
    assert_like_onnxruntime(*machine("SVMRegressor", 1, 1, n_supports=7, **attributes))


@pytest.mark.parametrize("has_probabilities", [False, True])
@pytest.mark.parametrize("counts", [[3, 4], [2, 1, 3, 1]])
def test_support_vector_classes(counts, has_probabilities):
    pairs = len(counts) * (len(counts) - 1) // 2
    attributes = {"vectors_per_class": counts, "classlabels_ints": [9, 4, 6, 1][: len(counts)]}
    if has_probabilities:
        attributes |= {"prob_a": [-2.0] * pairs, "prob_b": normal(pairs, seed=1).tolist()}
    case = machine(
        "SVMClassifier", len(counts) - 1, pairs, kernel_type="RBF", outputs=2, **attributes
    )
    assert_like_onnxruntime(*case, run=compiled if has_probabilities else interpreted)


LINEAR = {"coefficients": normal(12).tolist(), "intercepts": [0.5, 0.0, -1.0]}


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("LinearRegressor", LINEAR | {"targets": 3}),
        ("LinearClassifier", LINEAR | {"classlabels_ints": [4, 9, 1], "outputs": 2}),
        ("Scaler", {"offset": [1.0, 2.0, 3.0, 4.0], "scale": [0.5, 2.0, 1.0, 3.0]}),
        ("Imputer", {"imputed_value_floats": [1.0, 2.0, 3.0, 4.0], "replaced_value_float": 0.5}),
        *(("Normalizer", {"norm": norm}) for norm in ("MAX", "L1", "L2")),
    ],
)
def test_linear_models_and_preprocessing(op, attributes):
    rows = np.nan_to_num(ROWS) * (np.arange(90) > 0)[:, None]
    assert_like_onnxruntime(*one_node(f"ai.onnx.ml.{op}", rows, **attributes))
