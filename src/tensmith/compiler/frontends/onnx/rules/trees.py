"""The tree ensembles of `ai.onnx.ml`, which scikit-learn, XGBoost and LightGBM are exported as."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensmith.compiler.frontends import builder as tb
from tensmith.compiler.frontends.builder import Tensor, dtypes
from tensmith.compiler.frontends.builder.forests import Forest
from tensmith.compiler.frontends.onnx.registry import CLASSICAL, option, rule
from tensmith.compiler.frontends.onnx.rules.classical import as_rows, labelled, transformed
from tensmith.compiler.frontends.onnx.strings import Strings
from tensmith.compiler.frontends.refusals import Unsupported
from tensmith.errors import CompileError

_MODES = tuple(f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"))
_MAX_VOTES = 1 << 28  # nodes times targets


class _Node(NamedTuple):
    mode: str
    feature: int
    split: float
    if_true: int
    if_false: int
    nan_is_true: int


def _numbers(attributes: Mapping[str, Any], name: str, default: Sequence[Any] = ()) -> Any:
    """An attribute that may be a list or a tensor, also under the name that doubles go by."""
    given = attributes.get(name, attributes.get(f"{name}_as_tensor", default))
    return np.asarray(given.constant if isinstance(given, Tensor) else given).tolist()


def _forest(
    x: Tensor, nodes: Sequence[_Node], roots: Sequence[int], votes: Sequence[Any], targets: int
) -> Forest:
    """`votes` are three lists: of nodes, of targets and of weights."""
    mode, features, splits, if_true, if_false, nan_is_true = map(np.array, zip(*nodes, strict=True))
    for name in np.unique(mode).tolist():
        option("a node's mode", name, dict.fromkeys([*_MODES[:-1], "LEAF"]))
    if len(nodes) * targets > _MAX_VOTES or min(*roots, *if_true, *if_false, *votes[1]) < 0:
        raise CompileError(
            f"its trees have a negative id, or over {_MAX_VOTES:,} nodes times targets"
        )
    splits, table = splits.astype(x.dtype), np.zeros((len(nodes), targets), x.dtype)
    np.add.at(table, (votes[0], votes[1]), votes[2])

    def has_mode(*names: str) -> NDArray[np.bool_]:
        return np.isin(mode, [f"BRANCH_{name}" for name in names])

    lows = np.where(has_mode("EQ", "NEQ"), splits, -np.inf)
    highs = np.where(has_mode("LT", "GTE"), np.nextafter(splits, -np.inf), splits)
    lows[has_mode("LT", "GTE") & np.isneginf(splits)] = np.inf  # nothing lies below it
    sides = np.where(has_mode("GTE", "GT", "NEQ"), [if_true, if_false], [if_false, if_true])
    if_nan = np.where((nan_is_true != 0) | has_mode("NEQ"), if_true, if_false)
    return Forest(np.array(roots), features, lows, highs, np.stack([*sides, if_nan], 1), table)


def _leaf(number: int) -> _Node:
    return _Node("LEAF", 0, 0, number, number, 0)


def _forest_by_ids(x: Tensor, attributes: Mapping[str, Any], kind: str, targets: int) -> Forest:
    """Reads the older ops' layout, which names a node by its tree's id and its own."""
    trees, ids = _numbers(attributes, "nodes_treeids"), _numbers(attributes, "nodes_nodeids")
    numbers = {key: number for number, key in enumerate(zip(trees, ids, strict=True))}

    def find(tree: int, node: int) -> int:
        if (tree, node) not in numbers:
            raise CompileError(f"tree {tree} has no node {node}")
        return numbers[tree, node]

    names = "modes", "featureids", "values", "truenodeids", "falsenodeids"
    columns = [_numbers(attributes, f"nodes_{name}") for name in names]
    columns.append(_numbers(attributes, "nodes_missing_value_tracks_true", [0] * len(ids)))
    nodes = [
        _leaf(number)
        if node.mode == "LEAF"
        else node._replace(if_true=find(tree, node.if_true), if_false=find(tree, node.if_false))
        for number, (tree, node) in enumerate(zip(trees, map(_Node, *columns), strict=True))
    ]
    voting_trees, voters, *votes = (
        _numbers(attributes, f"{kind}_{name}") for name in ("treeids", "nodeids", "ids", "weights")
    )
    roots = np.unique(trees, return_index=True)[1].tolist()
    return _forest(x, nodes, roots, [list(map(find, voting_trees, voters)), *votes], targets)


def _aggregated(forest: Forest, x: Tensor, function: str) -> Tensor:
    count = option("aggregate_function", function, {"SUM": 1, "AVERAGE": len(forest.roots)})
    return forest.total_votes(x) / count


@rule("TreeEnsembleRegressor", domain=CLASSICAL)
def tree_regressor(
    x: Tensor,
    *,
    n_targets: int = 1,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **trees: Any,
) -> Tensor:
    x = as_rows(x)
    scores = _aggregated(_forest_by_ids(x, trees, "target", n_targets), x, aggregate_function)
    scores += tb.constant(_numbers(trees, "base_values", [0]), x.dtype)
    return transformed(scores, post_transform).astype(dtypes.float32)


@rule("TreeEnsembleClassifier", domain=CLASSICAL)
def tree_classifier(
    x: Tensor,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **trees: Any,
) -> tuple[Tensor | Strings, Tensor]:
    x, count = as_rows(x), len(classlabels_int64s or classlabels_strings)
    bases, voted = _numbers(trees, "base_values", [0]), set(_numbers(trees, "class_ids"))
    if count == 2 and len(voted) == 1:
        if len(bases) != 1 or post_transform == "SOFTMAX":
            raise Unsupported("its trees score only one of two classes, which leaves it ambiguous")
        forest = _forest_by_ids(x, trees | {"class_ids": [0] * len(trees["class_ids"])}, "class", 1)
        second = forest.total_votes(x) + bases[0]
        are_probabilities = post_transform == "NONE" and (forest.votes >= 0).all()
        scores = tb.concatenate([1 - second if are_probabilities else -second, second], 1)
    else:
        scores = _forest_by_ids(x, trees, "class", count).total_votes(x)
        scores += tb.constant(bases, x.dtype)
    labels = labelled(tb.argmax(scores, 1), classlabels_int64s, classlabels_strings)
    return labels, transformed(scores, post_transform).astype(dtypes.float32)


@rule("TreeEnsemble", domain=CLASSICAL)
def tree_ensemble(
    x: Tensor,
    *,
    n_targets: int,
    tree_roots: Sequence[int],
    aggregate_function: int = 1,
    post_transform: int = 0,
    **trees: Any,
) -> Tensor:
    """Here the leaves have a list of their own, and follow the other nodes in ours."""
    modes = [
        option("a node's mode", n, dict(enumerate(_MODES))) for n in _numbers(trees, "nodes_modes")
    ]
    sides = (
        np.add(
            _numbers(trees, f"nodes_{side}nodeids"),
            np.multiply(trees[f"nodes_{side}leafs"], len(modes)),
        )
        for side in ("true", "false")
    )
    tests = modes, _numbers(trees, "nodes_featureids"), _numbers(trees, "nodes_splits")
    nans = _numbers(trees, "nodes_missing_value_tracks_true", [0] * len(modes))
    votes = _numbers(trees, "leaf_targetids"), _numbers(trees, "leaf_weights")
    leaves = range(len(modes), len(modes) + len(votes[0]))
    nodes = [*map(_Node, *tests, *sides, nans), *map(_leaf, leaves)]
    _chain_memberships(nodes, _numbers(trees, "membership_values"))

    rows = as_rows(x)
    forest = _forest(rows, nodes, tree_roots, [list(leaves), *votes], n_targets)
    function = option("aggregate_function", aggregate_function, {0: "AVERAGE", 1: "SUM"})
    transform = option("post_transform", post_transform, {0: "NONE", 1: "SOFTMAX", 2: "LOGISTIC"})
    return transformed(_aggregated(forest, rows, function), transform).astype(x.dtype)


def _chain_memberships(nodes: list[_Node], members: Sequence[float]) -> None:
    """Makes each test of a set a chain of tests for equality. A NaN ends each set of `members`."""
    remaining = iter(members)
    for number, node in enumerate(list(nodes)):
        if node.mode == "BRANCH_MEMBER":
            link = node._replace(mode="BRANCH_EQ", split=math.nan)  # which nothing equals
            for member in itertools.takewhile(lambda n: not math.isnan(n), remaining):
                nodes.append(link)
                link = link._replace(split=member, if_false=len(nodes) - 1)
            nodes[number] = link
