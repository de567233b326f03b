"""Fitting the trees of a `BoostedTrees` layer with scikit-learn."""

import numpy as np
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor

from hornwork.core.console import progress
from hornwork.models.tabular.trees import BoostedTrees

DEPTH = 6
_LEARNING_RATE = 0.04


def fit_nodes(layer: BoostedTrees, features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the layer's `nodes`. With several outputs, the targets are class ids."""
    cls = GradientBoostingClassifier if layer.outputs > 1 else GradientBoostingRegressor
    model = cls(
        n_estimators=layer.rounds,
        learning_rate=_LEARNING_RATE,
        max_depth=layer.depth,
        min_samples_leaf=10,
        subsample=0.7,
        init="zero",
        random_state=0,
    )
    with progress("Fitting trees", layer.rounds) as bar:
        model.fit(features, targets, monitor=lambda *_: bar.update() and False)
    nodes = np.zeros(layer.nodes.shape, np.float32)
    # Two classes have one tree in each round, for the second class's logit.
    skipped = layer.outputs - model.estimators_.shape[1]
    for (number, output), estimator in np.ndenumerate(model.estimators_):
        tree = estimator.tree_
        is_leaf, own = tree.children_left < 0, np.arange(tree.node_count)
        fields = [
            np.where(is_leaf, 0, tree.feature),
            tree.threshold,
            np.where(is_leaf, own, tree.children_left),
            np.where(is_leaf, own, tree.children_right),
            _LEARNING_RATE * tree.value[:, 0, 0],
        ]
        nodes[number, skipped + output, own] = np.stack(fields, axis=1)
    return nodes
