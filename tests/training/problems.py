"""Small trainings whose results must not depend on the devices. torchrun runs this as a script."""

import dataclasses
import json
import sys
from pathlib import Path

import keras
import numpy as np

from hornwork import layers, losses, models, training
from tests.support import integers, normal

L2 = keras.regularizers.L2(0.01)
RECIPE = training.Recipe(
    epochs=1, batch_size=8, optimizer="sgd", learning_rate=0.05, schedule="constant", clip_norm=0.5
)


def distributed(grid):
    """Keras' own distributions, with names for the axes that Hornwork does not use."""
    mesh = keras.distribution.DeviceMesh(
        grid, ["data", "tensor"][: len(grid)], keras.distribution.list_devices()[:4]
    )
    if len(grid) == 1:
        return keras.distribution.DataParallel(mesh).scope()
    layout_map = keras.distribution.LayoutMap(mesh)
    return keras.distribution.ModelParallel(layout_map=layout_map, batch_dim_name="data").scope()


def batch_norm():
    return keras.layers.BatchNormalization(momentum=0.5)


def network(inputs, outputs, norm=batch_norm):
    hidden, last = (keras.layers.Dense(n, kernel_regularizer=L2) for n in (4, outputs))
    return keras.Sequential([keras.Input(inputs), hidden, norm(), last])


def margin():
    model = models.MarginClassifier(network((3,), 4), 11, scale=4.0, sub_centers=2)
    return model, normal(24, 3), integers(11, 24), {}


def sampled_margin():
    model = models.MarginClassifier(network((3,), 4), 40, scale=4.0, sample_rate=0.25)
    return model, normal(24, 3), integers(40, 24), {}


def sparse_margin():
    options = {"scale": 4.0, "sample_rate": 0.25, "sparse_updates": True}
    return (
        models.MarginClassifier(network((3,), 4), 40, **options),
        normal(24, 3),
        integers(40, 24),
        {},
    )


def ohem():
    labels = integers(3, 24, 5)
    labels[np.arange(24) % 3 > 0] = 255  # So some replica's whole share is ignored.
    loss = losses.OHEMCrossEntropy(threshold=0.05, min_kept=4)
    return network((5, 2), 3), normal(24, 5, 2), labels, {"loss": loss}


def adaptive_margin():
    options = {"scale": 4.0, "angular_margin": 0, "adaptive_margin": 0.4}
    model = models.MarginClassifier(network((3,), 4), 11, **options)
    return model, normal(24, 3), integers(11, 24), {}


def lovasz():
    model, x, labels, _ = ohem()
    return model, x, labels, {"loss": losses.LovaszSoftmax()}


def pairs():
    def loss(labels, x):
        triplets = (losses.triplet_loss(labels, x, mining=how) for how in ("semihard", "hard"))
        return keras.ops.reshape(sum(triplets) + losses.supcon_loss(labels, x), (1,))

    return network((3,), 4), normal(24, 3), integers(4, 24), {"loss": loss}


def language_model():
    tokens, targets = (keras.Input((5,), dtype="int32") for _ in range(2))
    embedding = keras.layers.Embedding(8, 6)
    x = layers.RelativeAttention(2, 3, "buckets", window=3, num_key_value_heads=1)(
        embedding(tokens)
    )
    model = keras.Model(
        [tokens, targets],
        layers.LinearSoftmaxHead(8, tied_to=embedding, label_smoothing=0.1)(x, targets),
    )
    ids = integers(8, 24, 6)
    return model, [ids[:, :-1], ids[:, 1:]], np.zeros((24, 5), "float32"), {"loss": "mae"}


def keypoints():
    options = {"loss": losses.KeypointMSE(top_k=2), "metrics": ["mae"]}
    return network((2, 2, 2), 3), normal(24, 2, 2, 2), normal(24, 2, 2, 3), options


def landmarks():
    return network((2,), 3), normal(24, 2), normal(24, 3), {"loss": losses.LandmarkLoss(0.5)}


def binarization():
    model = keras.Sequential([network((5, 2), 1), keras.layers.Activation("sigmoid")])
    target = (integers(4, 24, 5, 1) == 0).astype("float32")
    target[np.arange(24) % 3 > 0] = 0  # So some replica's whole share has no text.
    pieces = losses.balanced_loss, losses.masked_dice, losses.masked_l1

    def loss(target, predicted):
        return keras.ops.reshape(sum(piece(target, predicted) for piece in pieces), (1,))

    return model, normal(24, 5, 2), target, {"loss": loss}


def gated():
    blocks = [layers.GatedResidual(network((3,), 3), alpha=0.1) for _ in range(2)]
    model = keras.Sequential([keras.Input((3,)), *blocks])
    blocks[0].gate_bias.assign(0.1)
    return model, normal(24, 3), normal(24, 3, seed=1), {"loss": "mse"}


def attention():
    tokens, relations = keras.Input((5,), dtype="int32"), keras.Input((5, 5), dtype="int32")
    x = keras.layers.Embedding(12, 6, embeddings_regularizer=L2, name="tokens")(tokens)
    x = layers.TransformerBlock(layers.RelativeAttention(4, 2), 8, name="block")(x)
    x = layers.RelationalAttention(4, 2, 3, dropout=0.2, seed=1, name="relational")(x, relations)
    inputs = [integers(12, 24, 5), integers(3, 24, 5, 5)]
    return keras.Model([tokens, relations], x), inputs, normal(24, 5, 6), {"loss": "mse"}


def graphs_and_histories():
    x, edges = keras.Input((5, 3)), keras.Input((4, 2), dtype="int32")
    pooled = layers.HistoryAttention(2, 5)(layers.GraphConvolution(4)(x, edges))
    inputs = [normal(24, 5, 3), integers(5, 24, 4, 2)]
    return keras.Model([x, edges], pooled), inputs, normal(24, 5, 4), {"loss": "mse"}


def padded_batch_norm():
    tokens = keras.Input((5,), dtype="int32")
    x = keras.layers.Embedding(4, 3, mask_zero=True)(tokens)
    x = keras.layers.GlobalAveragePooling1D()(batch_norm()(x))
    ids = integers(4, 24, 5)
    ids[:, 0] = 1
    return keras.Model(tokens, x), ids, normal(24, 3), {"loss": "mse"}


def masked_keras_losses():
    tokens = keras.Input((5,), dtype="int32")
    x = keras.layers.Embedding(4, 3, "orthogonal", mask_zero=True)(tokens)
    ids = integers(4, 24, 5) * (np.arange(5) <= np.arange(24)[:, None] % 5)
    entropy = keras.losses.SparseCategoricalCrossentropy(True, ignore_class=0)
    model = keras.Model(tokens, keras.layers.Dense(4)(x))
    return model, ids, integers(4, 5, 24).T, {"loss": entropy}


def remembered_pairs():
    memory = layers.CrossBatchMemory(losses.MultiSimilarity(beta=5), 20)
    model = models.MarginClassifier(network((3,), 4), 4, scale=4.0, pair_loss=memory)
    return model, normal(24, 3), integers(4, 24), {}


def conv_muon():
    model = keras.Sequential([keras.Input((2, 2, 3)), keras.layers.Conv2D(2, 2, use_bias=False)])
    options = {"loss": "mse", "recipe": dataclasses.replace(RECIPE, optimizer="conv_muon")}
    return model, normal(24, 2, 2, 3), normal(24, 1, 1, 2), options


def shuffled_loader():
    import torch

    examples = list(zip(normal(24, 3), normal(24, 1), strict=True))
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    return model, torch.utils.data.DataLoader(examples, 8, shuffle=True), None, {"loss": "mse"}


def gan():
    critic = network((3,), 1, keras.layers.LayerNormalization)
    model = models.GAN(network((2,), 3), critic, "wgangp", critic_steps=2, ema_momentum=0.5)
    return model, normal(24, 3), None, {}


LOSSES = (margin, sampled_margin, sparse_margin, ohem, keypoints, landmarks, binarization)
LOSSES += (adaptive_margin, lovasz, pairs, remembered_pairs, masked_keras_losses)
LAYERS = (attention, language_model, gated, graphs_and_histories, padded_batch_norm)
PROBLEMS = {x.__name__: x for x in (*LOSSES, *LAYERS, conv_muon, shuffled_loader, gan)}


def outcome(name, **runtime):
    """The weights, the training metrics, and the scores and outputs for 9 examples, as one list."""
    with training.Runtime(**runtime).scope():
        model, x, y, options = PROBLEMS[name]()
        (row,) = training.fit(model, x, y, **{"recipe": RECIPE, **options})
        del row["examples_per_second"]
        parts = [*model.get_weights(), list(row.values())]
        if y is not None:
            x, y = keras.tree.map_structure(lambda array: array[:9], (x, y))
            parts.append(list(training.evaluate(model, x, y, batch_size=4).values()))
            parts.append(training.predict(model, x, batch_size=4))
    return np.concatenate([np.ravel(part) for part in parts]).tolist()


if __name__ == "__main__":
    results = {name: outcome(name) for name in PROBLEMS}
    devices = training.Runtime().connect()
    Path(sys.argv[1], f"{devices.process_id}.json").write_text(json.dumps(results))
    devices.disconnect()
