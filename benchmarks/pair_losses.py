"""The pair losses, with and without a cross-batch memory, on identities that never train.

python -m benchmarks.pair_losses OMNIGLOT [--steps=1000] [--seeds=3]

OMNIGLOT has train/ and val/, each with a folder for each character. Every loss has its default
options, and trains the same network on the same batches. The last step's weights are scored.
"""

from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
from absl import app, flags
from PIL import Image

from hornwork import layers, losses, metrics, training
from hornwork.losses.pairs import PairLoss

_STEPS = flags.DEFINE_integer("steps", 1000, "The training steps of each run.", lower_bound=4)
_SEEDS = flags.DEFINE_integer("seeds", 3, "How many runs to average.", lower_bound=1)
_SIDE, _IDENTITIES, _PER_IDENTITY, _MEMORY = 28, 8, 4, 512


def _read(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    files = sorted(folder.glob("*/*.png"))
    images = [
        Image.open(x).convert("L").resize((_SIDE, _SIDE), Image.Resampling.BOX) for x in files
    ]
    labels = np.unique([x.parent.name for x in files], return_inverse=True)[1]
    return 1 - np.array(images, np.float32)[..., None] / 255, labels.astype("int32")


def _network() -> keras.Model:
    x = pixels = keras.Input((_SIDE, _SIDE, 1))
    for filters in (16, 32, 64):
        x = keras.layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
        x = keras.layers.BatchNormalization(momentum=0.9)(x)
        x = keras.layers.MaxPooling2D()(keras.layers.ReLU()(x))
    return keras.Model(pixels, keras.layers.Dense(64)(keras.layers.Flatten()(x)))


def _trained(
    loss: PairLoss, has_memory: bool, images: np.ndarray, ids: np.ndarray, seed: int
) -> keras.Model:
    keras.utils.set_random_seed(seed)
    steps, network, labels = _STEPS.value, _network(), keras.Input((), dtype="int32")
    # A memory that never warms up is the loss within the batch.
    memory = layers.CrossBatchMemory(loss, _MEMORY, steps // 4 if has_memory else steps)
    model = keras.Model([network.input, labels], memory(network.output, labels))
    rate = keras.optimizers.schedules.CosineDecay(1e-3, steps)
    model.compile(keras.optimizers.Adam(rate), losses.Precomputed())
    batches = training.identity_batches(ids, _IDENTITIES, _PER_IDENTITY, seed=seed)
    examples = (((images[rows], ids[rows]), ids[rows]) for rows in batches)
    model.fit(examples, steps_per_epoch=steps, shuffle=False, verbose=0)
    return network


def main(arguments: Sequence[str]) -> None:
    if len(arguments) != 2:
        raise app.UsageError("Give the folder of Omniglot.")
    train, (images, labels) = (_read(Path(arguments[1], split)) for split in ("train", "val"))
    print("| Loss | Memory | Mean recall at 1 | Each seed |\n|---|---|---|---|")
    for loss in (losses.Triplet(), losses.MultiSimilarity()):
        for has_memory in (False, True):
            networks = (_trained(loss, has_memory, *train, seed) for seed in range(_SEEDS.value))
            scores = (
                metrics.identity_scores(x.predict(images, verbose=0), labels) for x in networks
            )
            recalls = [x["recall_at_1"] for x in scores]
            cells = (
                type(loss).__name__,
                _MEMORY if has_memory else "none",
                f"{np.mean(recalls):.3f}",
            )
            each = ", ".join(f"{x:.3f}" for x in recalls)
            print("|", " | ".join(map(str, (*cells, each))), "|", flush=True)


if __name__ == "__main__":
    app.run(main)
