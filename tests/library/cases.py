"""One row for each public layer and loss. test_every_piece.py runs them all through its checks."""

import dataclasses
import inspect
from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from hornwork import layers, losses
from tests.support import differentiate, differentiate_layer, integers, normal, randomize, symbolic


@dataclasses.dataclass
class Case:
    """
    options: a value other than the default for each argument.
    inputs: (batch, length) to the call's arrays by name; for a loss, `y_true` and `y_pred`.
    bad: a refused value for each argument.
    function: a loss's public pure function.
    is_random: training draws random numbers, and XLA draws other ones.
    has_tiles: a large input takes another path than a small one.
    parts: makes the arguments that are layers themselves.
    """

    cls: type
    options: dict
    inputs: Callable
    bad: dict = dataclasses.field(default_factory=dict)
    function: Callable | None = None
    variant: str = ""
    is_random: bool = False
    has_tiles: bool = False
    parts: Callable = dict

    @property
    def name(self):
        return self.cls.__name__ + self.variant

    @property
    def is_loss(self):
        return issubclass(self.cls, keras.Loss)

    def construct(self, **changes):
        return self.cls(**{**self.parts(), **self.options, **changes})

    def create(self):
        piece = self.construct()
        if self.is_loss:
            return piece
        piece(**symbolic(self.inputs(2, 5)))
        return randomize(piece)

    def model(self, piece):
        """A model around the piece, in which whatever varies with batch and length is free."""
        small, large = self.model_inputs(2, 5), self.model_inputs(3, 7)
        inputs = {
            name: keras.Input(
                [a if a == b else None for a, b in zip(x.shape, large[name].shape, strict=True)][
                    1:
                ],
                dtype=x.dtype.name,
                name=name,
            )
            for name, x in small.items()
        }
        if not self.is_loss and piece.weights:
            return keras.Model(inputs, piece(**inputs))
        first = next(iter(inputs))
        width = small[first].shape[-1]
        learned = keras.layers.Dense(width, use_bias=False, kernel_initializer="identity")(
            inputs[first]
        )
        model = keras.Model(
            inputs, learned if self.is_loss else piece(**{**inputs, first: learned})
        )
        if self.is_loss:
            model.compile(loss=piece)
        return model

    def model_inputs(self, batch, length):
        return {name: x for name, x in self.inputs(batch, length).items() if name != "y_true"}


def output_and_gradients(case, piece, batch=3, length=7):
    inputs = case.inputs(batch, length)
    if case.is_loss:
        prediction = ops.cast(inputs["y_pred"], keras.config.dtype_policy().compute_dtype)
        return differentiate(lambda x: piece(inputs["y_true"], x), [prediction])
    return differentiate_layer(piece, inputs, normal(*piece(**symbolic(inputs)).shape, seed=9))


def cosines(batch, length):
    return {"y_true": integers(5, batch), "y_pred": np.tanh(normal(batch, 5))}


def sequence(batch, length):
    return {"x": normal(batch, length, 6)}


def tokens(batch, length):
    return {"features": normal(batch, length, 6), "labels": integers(5, batch, length)}


def identities(batch, length):
    return {"y_true": np.arange(batch, dtype="int32") % 2, "y_pred": normal(batch, 4)}


def with_memory(batch, length):
    return {**sequence(batch, length), "memory": normal(batch, length - 1, 6)}


def with_relations(batch, length):
    return {**sequence(batch, length), "relations": integers(4, batch, length, length)}


def with_context(batch, length):
    return {
        **sequence(batch, length),
        "relations": integers(4, batch, length, length + 2),
        "context": normal(batch, length + 2, 3),
        "attention_mask": normal(batch, length, length + 2) > -1,
    }


def graph(batch, length):
    edges = integers(length, batch, length + 2, 2)
    edges[:, -1] = -1
    return {**sequence(batch, length), "edges": edges}


def pair(*shape):
    return {"y_true": normal(*shape, seed=1), "y_pred": normal(*shape)}


def peaks(batch, length):
    """Heatmaps with one clear peak each, so that rounding does not move it."""
    y, x = np.mgrid[: length + 2, :7] - np.reshape([2.2, 3.3], (2, 1, 1))
    return {
        "heatmaps": np.tile(np.exp(-(x * x + y * y) / 4)[..., None], (batch, 1, 1, 2)).astype(
            "float32"
        )
    }


def image(batch, length):
    return {"x": normal(batch, length, 2, 3)}


def shares(batch, length):
    probabilities = 0.5 + 0.4 * np.tanh(normal(batch, length, 2))
    return {
        "y_true": (integers(4, batch, length, 2) == 0).astype("float32"),
        "y_pred": probabilities,
    }


def corners(*shape):
    """Large boxes that all overlap, so that rounding moves none over a threshold."""
    return np.float32([0, 0, 9, 9]) + 0.2 * normal(*shape, 4)


def detections(batch, length):
    scores = np.linspace(0.4, 0.9, 2 * length).reshape(length, 2, 1) * np.ones((batch, 1, 1, 1))
    rows = np.concatenate([corners(batch, length, 2), scores, np.ones_like(scores)], axis=-1)
    return {"detections": rows.astype("float32")}


def matching(batch, length):
    labels = integers(4, batch, length, 2, 1).astype("float32") - 1
    targets = np.concatenate([labels, normal(batch, length, 2, 4)], axis=-1)
    return {"y_true": targets, "y_pred": normal(batch, length, 2, 7)}


@keras.saving.register_keras_serializable(package="tests")
def squashed(gradient):
    return keras.ops.tanh(gradient)


HEADS = {"num_heads": 2, "head_dim": 3}
DROPOUT = {"dropout": 0.2, "seed": 1}
BAD_HEADS = {"num_heads": 0, "head_dim": 2.5, "causal": "yes", "dropout": 1.0}
MARGINS = {"scale": 8.0, "easy_margin": True, "label_smoothing": 0.1}
BOTH_MARGINS = {"angular_margin": 0.3, "cosine_margin": 0.1, **MARGINS}
BAD_MARGINS = {"scale": 0, "easy_margin": "no", "label_smoothing": 1.5}
BLEND, BAD_BLEND = {"initial_rho": 0.4, "epsilon": 0.01}, {"initial_rho": 1.5, "epsilon": 0}
BAD_BOTH_MARGINS = {"angular_margin": 28.6, "cosine_margin": -0.1, **BAD_MARGINS}

CASES = [
    Case(
        layers.CosineClassifier,
        {"num_classes": 7, "sub_centers": 2},
        lambda batch, length: {"embeddings": normal(batch, length, 4)},
        bad={"num_classes": 0, "sub_centers": 1.5},
    ),
    Case(
        layers.MarginSoftmaxHead,
        {"num_classes": 11, "sub_centers": 2, "sample_rate": 0.7, "seed": 3, **BOTH_MARGINS},
        lambda batch, length: {"embeddings": normal(batch, 4), "labels": integers(11, batch)},
        bad={"num_classes": "ten", "sub_centers": 0, "sample_rate": 0, **BAD_BOTH_MARGINS},
        is_random=True,
        has_tiles=True,
    ),
    Case(
        layers.MarginSoftmaxHead,
        {"num_classes": 11, "scale": 8.0},
        lambda batch, length: {"embeddings": normal(batch, 4), "labels": integers(11, batch)},
        variant="-all_classes",
        has_tiles=True,
    ),
    Case(
        layers.MarginSoftmaxHead,
        {"num_classes": 11, "scale": 8.0, "angular_margin": 0, "adaptive_margin": 0.4},
        lambda batch, length: {"embeddings": normal(batch, 4), "labels": integers(11, batch)},
        bad={"adaptive_margin": -0.4},
        variant="-adaptive",
        has_tiles=True,
    ),
    Case(
        layers.LinearSoftmaxHead,
        {"num_classes": 5, "ignore_class": 2, "label_smoothing": 0.1},
        tokens,
        bad={"num_classes": 0, "use_bias": 1, "ignore_class": "pad", "label_smoothing": 1},
        has_tiles=True,
    ),
    Case(
        layers.LinearSoftmaxHead,
        {"num_classes": 5, "use_bias": False},
        tokens,
        bad={"tied_to": "tokens"},
        variant="-tied",
        has_tiles=True,
        parts=lambda: {"tied_to": keras.layers.Embedding(5, 6)},
    ),
    Case(
        layers.NonLocal,
        {
            "mode": "gaussian",
            "reduction": 1,
            "sub_sample": True,
            "use_scale": False,
            "norm": "batch",
        },
        lambda batch, length: {"x": normal(batch, length, 4, 3)},
        bad={"mode": "Gaussian", "reduction": 0, "sub_sample": 2, "use_scale": None, "norm": "BN"},
        has_tiles=True,
    ),
    Case(
        layers.NonLocal,
        {"norm": "layer"},
        lambda batch, length: {"x": normal(batch, length, 6)},
        variant="-embedded_gaussian",
        has_tiles=True,
    ),
    Case(
        layers.NonLocal,
        {"mode": "dot_product", "sub_sample": True},
        lambda batch, length: {"x": normal(batch, length, 2, 3, 4)},
        variant="-dot_product",
    ),
    Case(
        layers.NonLocal,
        {"mode": "concatenation", "data_format": "channels_first"},
        lambda batch, length: {"x": normal(batch, 4, length)},
        bad={"data_format": "NCHW"},
        variant="-concatenation",
        has_tiles=True,
    ),
    Case(
        layers.RelativeAttention,
        {**HEADS, **DROPOUT, "positions": "learned", "max_distance": 3, "causal": False},
        sequence,
        bad={**BAD_HEADS, "positions": "absolute", "max_distance": None},
        is_random=True,
        has_tiles=True,
    ),
    Case(layers.RelativeAttention, HEADS, with_memory, variant="-sinusoid", has_tiles=True),
    Case(
        layers.RelativeAttention,
        {**HEADS, "positions": "buckets", "num_buckets": 6, "window": 3, "num_key_value_heads": 1},
        with_memory,
        bad={"num_buckets": 2, "window": 0, "num_key_value_heads": 3},
        variant="-buckets",
        has_tiles=True,
    ),
    Case(
        layers.RelativeAttention,
        {**HEADS, "positions": "alibi", "window": 2, "causal": False},
        sequence,
        variant="-alibi",
        has_tiles=True,
    ),
    Case(
        layers.RelativeAttention,
        {"num_heads": 2, "head_dim": 4, "positions": "rotary", "rotary_base": 50.0},
        with_memory,
        bad={"head_dim": 3, "max_distance": 8, "rotary_base": 1},
        variant="-rotary",
        has_tiles=True,
    ),
    Case(
        layers.CrossBatchMemory,
        {"size": 4, "warmup_steps": 1},
        lambda batch, length: {
            "embeddings": normal(batch, 4),
            "labels": np.arange(batch, dtype="int32") // 2,
        },
        bad={"loss": "triplet", "size": 0, "warmup_steps": -1},
        parts=lambda: {"loss": losses.MultiSimilarity(beta=5.0, epsilon=None)},
    ),
    Case(
        layers.RelationalAttention,
        {**HEADS, **DROPOUT, "num_relations": 4, "causal": True},
        with_relations,
        bad={**BAD_HEADS, "num_relations": 0},
        is_random=True,
        has_tiles=True,
    ),
    Case(
        layers.RelationalAttention,
        {**HEADS, "num_relations": 4},
        with_context,
        variant="-cross",
        has_tiles=True,
    ),
    Case(
        layers.TransformerBlock,
        {"feed_forward_dim": 5, "norm": "post", "activation": "tanh", "dropout": 0.1},
        sequence,
        bad={
            "attention": None,
            "feed_forward_dim": 0,
            "norm": "both",
            "activation": "geluu",
            "dropout": -1,
        },
        is_random=True,
        parts=lambda: {"attention": layers.RelativeAttention(**HEADS)},
        has_tiles=True,
    ),
    Case(
        layers.AdaptiveSoftmax,
        {"num_classes": 11, "cutoffs": [3, 7], "div_value": 2.0, "head_bias": True},
        lambda batch, length: {**sequence(batch, length), "labels": integers(11, batch, length)},
        bad={"num_classes": 0, "cutoffs": [7, 3], "div_value": 0.5, "head_bias": "no"},
        has_tiles=True,
    ),
    Case(
        layers.GradientHook,
        {"scale": -0.5},
        sequence,
        bad={"function": "print", "scale": None},
        parts=lambda: {"function": squashed},
    ),
    Case(
        layers.HeatmapEncoder,
        {"height": 4, "width": 5, "sigma": 1.5},
        lambda batch, length: {
            "keypoints": 2 + normal(batch, length, 2),
            "visible": integers(3, batch, length),
        },
        bad={"height": 0, "width": None, "sigma": 0},
    ),
    Case(layers.HeatmapDecoder, {"blur_size": 3}, peaks, bad={"method": "DARK", "blur_size": 4}),
    Case(layers.HeatmapDecoder, {"method": "quarter"}, peaks, variant="-quarter"),
    Case(layers.LayerInstanceNormalization, BLEND, image, BAD_BLEND),
    Case(
        layers.AdaptiveLayerInstanceNormalization,
        BLEND,
        lambda batch, length: {
            **image(batch, length),
            "gamma": normal(batch, 3),
            "beta": normal(batch, 3, seed=1),
        },
        BAD_BLEND,
    ),
    Case(layers.ClassActivationAttention, {"activation": "tanh"}, image, {"activation": "reluu"}),
    Case(
        layers.DBHead,
        {"filters": 2, "upsampling": 2, "steepness": 5.0},
        lambda batch, length: {"features": normal(batch, length, 2, 3)},
        {"filters": 0, "upsampling": 1.5, "steepness": 0},
    ),
    Case(
        layers.GatedResidual,
        {"alpha": 0.1, "seed": 2},
        image,
        {"block": None, "alpha": -1, "shortcut": "projection"},
        is_random=True,
        parts=lambda: {"block": keras.layers.Dense(4), "shortcut": keras.layers.Dense(4)},
    ),
    Case(
        layers.GraphConvolution,
        {"units": 4, "aggregation": "sum", "activation": "tanh"},
        graph,
        {"units": 0, "aggregation": "max", "activation": "reluu"},
    ),
    Case(
        layers.HistoryAttention,
        {"units": 4, "max_length": 6},
        sequence,
        {"units": 0, "max_length": None},
        has_tiles=True,
    ),
    Case(
        layers.CrowdHead,
        {"num_classes": 3, "slots": 3},
        lambda batch, length: {"features": normal(batch, length, 4)},
        {"num_classes": 1, "slots": 0},
    ),
    Case(
        layers.CrowdRefinement,
        {"units": 5},
        lambda batch, length: {
            "features": normal(batch, length, 4),
            "predictions": normal(batch, length, 2, 7),
        },
        {"units": 0},
    ),
    Case(
        layers.CrowdTargets,
        {"slots": 3, "iou_threshold": 0.3},
        lambda batch, length: {
            "proposals": corners(batch, length),
            "boxes": corners(batch, 1) + 1,
            "labels": integers(2, batch, 1) + 1,
        },
        {"slots": 0, "iou_threshold": 50},
    ),
    Case(
        layers.BoxDecoder,
        {},
        lambda batch, length: {
            "predictions": normal(batch, length, 2, 6),
            "proposals": corners(batch, length),
        },
    ),
    Case(
        layers.SetNMS,
        {"iou_threshold": 0.3, "score_threshold": 0.2, "max_detections": 3},
        detections,
        {"iou_threshold": 50, "score_threshold": -1, "max_detections": 0},
    ),
    Case(
        losses.BalancedLoss,
        {"error": "squared", "negative_ratio": 1.5},
        shares,
        {"error": "dice", "negative_ratio": -1},
        losses.balanced_loss,
    ),
    Case(losses.Precomputed, {}, shares),
    Case(losses.MaskedDice, {}, shares, function=losses.masked_dice),
    Case(losses.MaskedL1, {}, shares, function=losses.masked_l1),
    Case(
        losses.StyleLoss,
        {"relative": True},
        lambda batch, length: pair(batch, length, 2, 3),
        {"relative": "yes"},
        losses.style_loss,
    ),
    Case(
        losses.SetMatchingLoss,
        {"box_weight": 2.0, "beta": 0.5},
        matching,
        {"box_weight": -1, "beta": 0},
        losses.set_matching_loss,
    ),
    Case(
        losses.OHEMCrossEntropy,
        {
            "threshold": 0.1,
            "min_kept": 6,
            "ignore_class": 3,
            "class_weight": [1, 2, 0.5],
            "edge_threshold": -0.8,
        },
        lambda batch, length: {
            "y_true": integers(4, batch, length),
            "y_pred": normal(batch, length, 4),
        },
        {
            "threshold": 70,
            "min_kept": 0.5,
            "ignore_class": "void",
            "class_weight": {0: 1},
            "edge_threshold": "high",
        },
        losses.ohem_cross_entropy,
    ),
    Case(
        losses.LovaszSoftmax,
        {"ignore_class": 3},
        lambda batch, length: {
            "y_true": integers(4, batch, length),
            "y_pred": normal(batch, length, 3),
        },
        {"ignore_class": "void"},
        losses.lovasz_softmax,
    ),
    Case(losses.Triplet, {"margin": 1.5}, identities, {"margin": -1}, losses.triplet_loss),
    Case(
        losses.Triplet,
        {"margin": 1.5, "mining": "hard"},
        identities,
        {"mining": "all"},
        variant="-hard",
    ),
    Case(losses.SupCon, {"temperature": 0.5}, identities, {"temperature": 0}, losses.supcon_loss),
    Case(
        losses.MultiSimilarity,
        {"alpha": 3.0, "beta": 5.0, "base": 0.2, "epsilon": 2.0},
        identities,
        {"alpha": 0, "beta": -1, "base": 2, "epsilon": -0.1},
        losses.multi_similarity_loss,
    ),
    Case(
        losses.WeightedSum,
        {"weights": [1.0, 0.5]},
        shares,
        {"losses": [], "weights": [1.0]},
        parts=lambda: {"losses": [losses.MaskedDice(name="dice"), "mse"]},
    ),
    Case(
        losses.GANLoss,
        {"mode": "vanilla", "role": "generator", "real_label": 0.9, "fake_label": 0.1},
        lambda batch, length: {"y_true": integers(2, batch), "y_pred": normal(batch, length, 1)},
        {"mode": "wgan-gp", "role": "critic", "real_label": 2, "fake_label": None},
        losses.gan_loss,
    ),
    Case(
        losses.KeypointMSE,
        {"top_k": 2, "skip_empty": True},
        lambda batch, length: pair(batch, length, 2, 3),
        {"top_k": 0, "skip_empty": 1},
        losses.keypoint_mse,
    ),
    Case(
        losses.LandmarkLoss,
        {"keep_ratio": 0.8},
        lambda batch, length: pair(batch, 4),
        {"keep_ratio": 70},
        losses.landmark_loss,
    ),
    Case(
        losses.SoftCrossEntropy,
        {"temperature": 2.0},
        lambda batch, length: pair(batch, length, 4),
        {"temperature": 0},
        losses.soft_cross_entropy,
    ),
    Case(
        losses.SemanticSoftmax,
        {"parents": [-1, -1, 0, 0, 1], "level_weights": [1, 0.5], "label_smoothing": 0.1},
        lambda batch, length: {"y_true": integers(5, batch), "y_pred": normal(batch, 5)},
        {"parents": [1, 0, -1], "level_weights": [1], "label_smoothing": 1},
        losses.semantic_softmax,
    ),
    Case(losses.MarginSoftmax, BOTH_MARGINS, cosines, BAD_BOTH_MARGINS, losses.margin_softmax),
    Case(losses.ArcFace, {"margin": 0.3, **MARGINS}, cosines, {"margin": 28.6, **BAD_MARGINS}),
    Case(
        losses.CosFace,
        {"margin": 0.2, "scale": 8.0, "label_smoothing": 0.1},
        cosines,
        bad={"margin": float("nan"), "scale": -1, "label_smoothing": 1},
    ),
]

# test_data_format.py varies `data_format` for each of these.
IMAGE_CASES = [x for x in CASES if "data_format" in inspect.signature(x.cls.__init__).parameters]

# These take a network, not arrays. test_gan.py runs them alone and in `fit`, in each precision.
PENALTIES = {losses.gradient_penalty, losses.r1_penalty}
