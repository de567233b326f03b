"""A callback that scores embeddings on identities that need not be in the training set."""

from collections.abc import Iterable, Sequence
from typing import Any

import keras
import numpy as np

from hornwork.metrics import identity
from hornwork.ops import checks
from hornwork.ops.state import copy_shared_buffers


class IdentityValidation(keras.callbacks.Callback):
    """Logs `val_recall_at_1`, `val_mean_ap`, `val_roc_auc` and `val_tar_at_far_<rate>` each epoch.

    The scores are those of `identity_scores`, plus the mean average precision of retrieval with
    each example as a query against all others. Put this callback before any callback that monitors
    the scores. Unless the model is a `MarginClassifier`, such a callback needs `mode="max"`.

    >>> from hornwork.losses import Triplet
    >>> x, labels = np.float32([[1, 0], [1, 0], [0, 1], [0, 1]]), np.array([0, 0, 1, 1])
    >>> model = keras.Sequential([keras.layers.Dense(4)])
    >>> model.compile("adam", Triplet())
    >>> callbacks = [IdentityValidation(x, ["Ann", "Ann", "Bo", "Bo"])]
    >>> model.fit(x, labels, callbacks=callbacks, verbose=0).history["val_mean_ap"]
    [1.0]

    Args:
        x: the model's inputs, or a finite dataset of batches (inputs, labels).
        labels: (examples,), of any dtype. Required unless `x` is a dataset.
        false_accept_rates: as in `identity_scores`.
        batch_size: the batch size for inputs that are not a dataset.
        embedder: the model that outputs the embeddings, if the trained model ends in a classifier.
            The default is the trained model.
    """

    def __init__(
        self,
        x: Any,
        labels: Any = None,
        false_accept_rates: Sequence[float] = identity.FALSE_ACCEPT_RATES,
        batch_size: int = 128,
        embedder: keras.Model | None = None,
    ) -> None:
        super().__init__()
        if labels is not None:
            identity.identity_ids(_flat(labels))
        elif isinstance(x, np.ndarray | tuple | dict) or keras.ops.is_tensor(x):
            checks.refuse("labels", "given, unless `x` is a dataset of (inputs, labels)", labels)
        self._x, self._labels, self._embedder = x, labels, embedder
        self._rates = identity.checked_rates(false_accept_rates)
        self._batch_size = checks.integer("batch_size", batch_size)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        trained = self.model  # On JAX, reading this brings all weights up to date.
        model = trained if self._embedder is None else self._embedder
        if (optimizer := getattr(trained, "optimizer", None)) is not None:
            copy_shared_buffers([*trained.trainable_variables, *optimizer.variables])
        # Under MirroredStrategy, each replica predicts the whole batch and Keras joins the copies.
        parts = [(model.predict_on_batch(x)[: len(y)], _flat(y)) for x, y, *_ in self._batches()]
        embeddings, labels = map(np.concatenate, zip(*parts, strict=True))
        scores = identity.all_identity_scores(embeddings, labels, self._rates)
        if logs is not None:
            logs.update({f"val_{name}": x for name, x in scores.items()})

    def _batches(self) -> Iterable[tuple]:
        if self._labels is None:
            return self._x
        count, size = len(keras.tree.flatten(self._x)[0]), self._batch_size
        labels = _flat(self._labels)
        checks.shape("labels", labels.shape, (count,))
        return (
            (
                keras.tree.map_structure(lambda x, n=n: x[n : n + size], self._x),
                labels[n : n + size],
            )
            for n in range(0, count, size)
        )


def _flat(labels: Any) -> np.ndarray:
    labels = np.asarray(
        keras.ops.convert_to_numpy(labels) if keras.ops.is_tensor(labels) else labels
    )
    return labels[:, 0] if labels.shape[1:] == (1,) else labels
