"""Decoding with keras-nlp's samplers, extended so that finished beams stay unchanged."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from hornwork.ops.types import Index, Tensor

IMPOSSIBLE = -1e9


def decode(
    sampler: Any,
    model: keras.Layer,
    step: Callable[[Tensor, Any, Index], tuple[Tensor, Any]],
    tokens: Tensor,
    cache: Any,
    start: Index,
    stop: int | None,
    length_penalty: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Fill `tokens` (batch, length) from `start`, and mark the new ones up to the first `stop`.

    `step(token, cache, index)` takes the tokens (rows, 1) at `index`, and gives the next ones'
    log-probabilities and the cache. If the sampler returns all beams, the beam with the highest
    log-probability / length ** `length_penalty` is taken.
    """
    positions = ops.arange(ops.shape(tokens)[1], dtype="int32")

    def next_logits(tokens: Tensor, cache: Any, index: Index) -> tuple[Tensor, None, Any]:
        last = ops.take(tokens, ops.reshape(index - 1, (1,)), axis=1)
        logs, cache = step(last, cache, index - 1)
        if stop is not None:  # Repeating the stop at no cost keeps an ended beam's score.
            logs = only(stop, logs, ops.equal(last, stop) & (index > start))
        return logs, None, cache

    def is_new(tokens: Tensor) -> Tensor:
        stops = ops.cast(
            ops.equal(tokens, -1 if stop is None else stop) & (positions >= start), "int32"
        )
        return (positions >= start) & ops.equal(ops.cumsum(stops, axis=-1), stops)

    is_given = ops.broadcast_to(positions < start, ops.shape(tokens))
    stops = None if stop is None else [stop]
    tokens = sampler(next_logits, tokens, cache, start, is_given, stops, model=model)
    if isinstance(tokens, tuple):
        beams, scores = tokens
        lengths = ops.sum(ops.cast(is_new(beams), "float32"), axis=-1)
        best = ops.argmax(scores / lengths**length_penalty, axis=1)
        tokens = ops.take_along_axis(beams, best[:, None, None], axis=1)[:, 0]
    return tokens, is_new(tokens)


def beam_sampler(beams: int, return_all: bool = False) -> Any:
    """Return keras-nlp's beam sampler, patched to keep its loop's shapes.

    The original fails on TensorFlow when the batch size is known and the length is not.
    """
    from keras_nlp import samplers  # An optional dependency.

    class BeamSampler(samplers.BeamSampler):
        def run_loop(self, body: Callable, **options: Any) -> Any:
            def keeping_shapes(*state: Any) -> Any:
                return keras.tree.map_structure(
                    lambda new, old: ops.reshape(new, ops.shape(old)), body(*state), state
                )

            return super().run_loop(body=keeping_shapes, **options)

    return BeamSampler(beams, return_all)


def only(token: int, logs: Tensor, where: Tensor) -> Tensor:
    """Return `logs` (rows, tokens) with `token` forced in the rows that `where` (rows, 1) marks."""
    is_token = ops.equal(ops.arange(logs.shape[-1], dtype="int32"), token)
    return ops.where(where, ops.where(is_token, 0.0, IMPOSSIBLE), logs)


def ban_first_ids(count: int, logs: Tensor) -> Tensor:
    """Return `logs` (rows, tokens) with the first `count` token ids made impossible."""
    return ops.where(ops.arange(logs.shape[-1], dtype="int32") < count, IMPOSSIBLE, logs)
