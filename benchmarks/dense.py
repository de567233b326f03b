"""The plain dense forms, in `keras.ops`. Each function gives a loss of (floats, constants)."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from benchmarks.workloads import Problem


def _in_precision(solve: Callable) -> Callable:
    """As mixed precision does it: the floats are cast first, and the loss is float32."""

    def make(problem: Problem) -> Callable:
        loss = solve(problem)
        return lambda w, constants: loss(
            {name: ops.cast(x, problem.dtype) for name, x in w.items()}, constants
        )

    return make


def mean_square(x: Any) -> Any:
    return ops.mean(ops.square(ops.cast(x, "float32")))


def _unit(x: Any) -> Any:
    return x * ops.rsqrt(ops.sum(x * x, axis=-1, keepdims=True))


@_in_precision
def margin(problem: Problem) -> Callable:
    def loss(w: dict, constants: dict) -> object:
        labels = constants["labels"]
        cosines = ops.einsum("bd,cd->bc", _unit(w["x"]), _unit(w["centers"]))
        cosines = ops.cast(cosines, "float32")
        own = ops.take_along_axis(cosines, labels[:, None], axis=1)
        turned = own * math.cos(0.5) - ops.sqrt(1 - own * own) * math.sin(0.5)
        own = 64 * ops.where(own < -math.cos(0.5), own - 0.5 * math.sin(0.5), turned)
        is_own = labels[:, None] == ops.arange(cosines.shape[1], dtype="int32")
        return ops.mean(ops.logsumexp(ops.where(is_own, own, 64 * cosines), axis=1) - own[:, 0])

    return loss


@_in_precision
def softmax(problem: Problem) -> Callable:
    def loss(w: dict, constants: dict) -> object:
        logits = ops.cast(ops.matmul(w["x"], w["kernel"]) + w["bias"], "float32")
        return ops.mean(ops.sparse_categorical_crossentropy(constants["labels"], logits, True))

    return loss


@_in_precision
def ohem(problem: Problem) -> Callable:
    def loss(w: dict, constants: dict) -> object:
        labels = ops.reshape(constants["labels"], (-1,))
        logits, is_valid = ops.reshape(w["x"], (-1, 19)), labels != 255
        logits = ops.cast(logits, "float32")
        losses = ops.sparse_categorical_crossentropy(ops.where(is_valid, labels, 0), logits, True)
        hardness = ops.stop_gradient(ops.where(is_valid, losses, -1.0))
        bar = ops.min(ops.top_k(hardness, problem.options["min_kept"], sorted=False)[0])
        is_kept = ops.cast((hardness > -math.log(0.7)) | (hardness >= bar), "float32")
        return ops.sum(losses * is_kept) / ops.sum(is_kept)

    return loss


def _heads(w: dict, name: str) -> Any:
    return ops.einsum("btw,whd->bhtd", w["x"], w[f"{name}_kernel"])


@_in_precision
def relative(problem: Problem) -> Callable:
    _, length, width = problem.floats["x"].shape
    rates = ops.convert_to_tensor(10_000.0 ** (-np.arange(0, width, 2) / width), "float32")

    def loss(w: dict, constants: dict) -> object:
        q, k, v = (_heads(w, name) for name in ("query", "key", "value"))
        positions = ops.arange(length, dtype="float32")
        angles = (length - 1 - positions)[:, None] * rates
        waves = ops.cast(ops.concatenate([ops.sin(angles), ops.cos(angles)], axis=1), q.dtype)
        table = ops.einsum("nw,whd->hnd", waves, w["position_kernel"])
        by_distance = ops.einsum("bhtd,hnd->bhtn", (q + w["position_bias"][:, None]) / 8, table)
        # Transformer-XL's pad and reshape, which lines distances up with keys.
        padded = ops.pad(by_distance, [[0, 0], [0, 0], [0, 0], [1, 0]])
        shifted = ops.reshape(padded, (1, 8, length + 1, length))[:, :, 1:]
        scores = ops.einsum("bhtd,bhsd->bhts", (q + w["content_bias"][:, None]) / 8, k) + shifted
        weights = ops.softmax(ops.where(positions[:, None] >= positions, scores, -6e4))
        output = ops.einsum("bhtd,hdw->btw", ops.matmul(weights, v), w["output_kernel"])
        return mean_square(output)

    return loss


@_in_precision
def relational(problem: Problem) -> Callable:
    def loss(w: dict, constants: dict) -> object:
        q, k, v = (_heads(w, x) + w[f"{x}_bias"][:, None] for x in ("query", "key", "value"))
        for_keys, for_values = (
            ops.take(w[f"{x}_table"], constants["relations"], axis=0) for x in ("key", "value")
        )
        q = q / math.sqrt(32)
        weights = ops.softmax(
            ops.einsum("bhtd,bhsd->bhts", q, k) + ops.einsum("bhtd,btsd->bhts", q, for_keys)
        )
        mixed = ops.matmul(weights, v) + ops.einsum("bhts,btsd->bhtd", weights, for_values)
        output = ops.einsum("bhtd,hdw->btw", mixed, w["output_kernel"]) + w["output_bias"]
        return mean_square(output)

    return loss


@_in_precision
def non_local(problem: Problem) -> Callable:
    def loss(w: dict, constants: dict) -> object:
        x = ops.reshape(w["x"], (2, -1, 128))
        q, k, v = (
            ops.matmul(x, w[f"{n}_kernel"]) + w[f"{n}_bias"] for n in ("query", "key", "value")
        )
        if problem.options["mode"] == "dot_product":
            weights = ops.einsum("bqd,bkd->bqk", q / x.shape[1], k)
        else:
            weights = ops.softmax(ops.einsum("bqd,bkd->bqk", q / 8, k))
        output = x + ops.matmul(ops.matmul(weights, v), w["output_kernel"]) + w["output_bias"]
        return mean_square(output)

    return loss
