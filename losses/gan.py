"""Adversarial losses."""

import keras
from keras import ops

from hornwork.losses.base import MEAN, LogitsLoss
from hornwork.ops import checks
from hornwork.ops.labels import class_ids, nan_unless
from hornwork.ops.logits import warn_of_probabilities
from hornwork.ops.types import Tensor

_MODES = ("vanilla", "lsgan", "wgan", "wgangp", "hinge", "logistic")
_MODES_WITH_LABELS = ("vanilla", "lsgan")


def _checked(mode: str, role: str, real_label: float, fake_label: float) -> dict:
    options = {
        "mode": checks.choice("mode", mode, _MODES),
        "role": checks.choice("role", role, ("discriminator", "generator")),
    }
    labels = {"real_label": (real_label, 1), "fake_label": (fake_label, 0)}
    bounds = {"at_least": 0, "at_most": 1} if mode == "vanilla" else {}
    for name, (label, default) in labels.items():
        if mode not in _MODES_WITH_LABELS and label != default:
            checks.refuse(name, f"{default} in the mode {mode!r}, which has no labels", label)
    return options | {name: checks.number(name, x, **bounds) for name, (x, _) in labels.items()}


def gan_loss(
    is_real: Tensor,
    logits: Tensor,
    mode: str,
    role: str = "discriminator",
    real_label: float = 1.0,
    fake_label: float = 0.0,
) -> Tensor:
    """Return an adversarial loss of the critic's raw outputs z.

    With t the sample's label and y = +1 for a real sample and −1 for a fake:

    - "vanilla": softplus(z) − t·z (Goodfellow et al., 2014)
    - "logistic": softplus(−y·z)
    - "lsgan": (z − t)² (Mao et al., 2017)
    - "wgan" and "wgangp": −y·z (Arjovsky et al., 2017); `gradient_penalty` is separate
    - "hinge": max(0, 1 − y·z), and −z for the generator (Lim and Ye, 2017)

    In the "generator" role, every sample counts as real.

    >>> keras.ops.convert_to_numpy(gan_loss([1, 0], [[0.25], [0.25]], "hinge")).tolist()
    [0.75, 1.25]

    Args:
        is_real: (batch,), 1 for a real sample and 0 for a fake. Any other value gives NaN.
        logits: (batch, ...), where any further axes index patches.
        mode: one of those above.
        role: "discriminator" or "generator".
        real_label: t for real samples, in "vanilla" and "lsgan".
        fake_label: t for fakes, in "vanilla" and "lsgan".

    Returns:
        Float32 losses (batch,), each the mean over its patches.
    """
    _checked(mode, role, real_label, fake_label)
    warn_of_probabilities("logits", logits)
    z = ops.cast(logits, "float32")
    ids, is_valid = class_ids(is_real, z.shape[:1], 2, name="is_real")
    real = ops.cast(ids, "float32") if role == "discriminator" else ops.ones_like(ids, "float32")
    real = real[(..., *[None] * (len(z.shape) - 1))]
    sign, label = 2 * real - 1, fake_label + (real_label - fake_label) * real
    if mode in ("vanilla", "logistic"):
        losses = label * ops.softplus(-z) + (1 - label) * ops.softplus(z)
    elif mode == "lsgan":
        losses = ops.square(z - label)
    elif mode == "hinge" and role == "discriminator":
        losses = ops.relu(1 - sign * z)
    else:
        losses = -sign * z
    return nan_unless(is_valid, ops.mean(losses[..., None], axis=tuple(range(1, len(z.shape) + 1))))


@keras.saving.register_keras_serializable(package="hornwork")
class GANLoss(LogitsLoss):
    """`gan_loss` of `(is_real, logits)`."""

    def __init__(
        self,
        mode: str,
        role: str = "discriminator",
        real_label: float = 1.0,
        fake_label: float = 0.0,
        *,
        reduction: str | None = MEAN,
        name: str | None = None,
    ) -> None:
        super().__init__(name, reduction, **_checked(mode, role, real_label, fake_label))

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return gan_loss(y_true, y_pred, **self._options)
