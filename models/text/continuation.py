"""Continuing prompts with a language model."""

from typing import Any

import keras
from keras import ops

from hornwork.models.text import decoding
from hornwork.models.text.transformer_xl import TransformerXL
from hornwork.ops.types import Index, Tensor


class Continuation(keras.Layer):
    """Generates up to `count` tokens after left-padded prompts, using the key-value cache.

    It takes `tokens` and `is_real` (batch, length) and `seeds` (batch,), whose first entry seeds
    the sampler. It returns `tokens` and `is_new` (batch, length + count), and the new tokens'
    `log_probability` under the model. No token sees more than `window` tokens, and none of the
    first `banned` ids is drawn.
    """

    def __init__(
        self,
        network: TransformerXL,
        sampler: Any,
        count: int,
        window: int,
        stop: int | None = None,
        banned: int = 0,
    ) -> None:
        super().__init__(name="continuation", autocast=False)
        self.network, self.sampler = network, sampler
        self.seeds = getattr(sampler, "seed_generator", None)
        self.count, self.window, self.stop, self.banned = count, window, stop, banned
        self.built = True

    def call(self, prompts: dict[str, Tensor]) -> dict[str, Tensor]:
        if self.seeds is not None:
            self.seeds.state.assign(ops.stack([prompts["seeds"][0], prompts["seeds"][0] * 0]))
        network, (batch, start) = self.network, ops.shape(prompts["tokens"])
        room = [(0, 0), (0, self.count)]
        tokens = ops.pad(prompts["tokens"], room)
        is_real = ops.pad(prompts["is_real"], room, constant_values=1)
        mask = visible(is_real, 0, start, self.window)
        cache = network.extend(
            prompts["tokens"], mask, network.empty_cache(batch, start + self.count), 0
        )[1]

        def step(token: Tensor, state: tuple, index: Index) -> tuple[Tensor, tuple]:
            cache, is_real = state  # Beam search repeats and reorders the rows of both.
            x, cache = network.extend(token, visible(is_real, index, 1, self.window), cache, index)
            logs = decoding.ban_first_ids(self.banned, network.log_probabilities(x)[:, 0])
            return logs, (cache, is_real)

        tokens, is_new = decoding.decode(
            self.sampler, network, step, tokens, (cache, is_real), start, self.stop
        )
        text = {"tokens": tokens, "is_real": is_real, "is_scored": is_new}
        score = log_probability(network, text, self.window)
        return {"tokens": tokens, "is_new": is_new, "log_probability": score}


def visible(is_real: Tensor, first: Index, count: Index, window: int) -> Tensor:
    """Return the mask (batch, count, keys) of the keys visible to the queries from `first` on."""
    queries = first + ops.arange(count, dtype="int32")[:, None]
    is_near = ops.arange(ops.shape(is_real)[1], dtype="int32") > queries - window
    return ops.cast(is_real, "bool")[:, None] & is_near


def log_probability(network: TransformerXL, text: dict[str, Tensor], window: int) -> Tensor:
    """Return the total log-probability of the tokens that `is_scored` marks, without a cache.

    The first token must not be marked.
    """
    tokens = text["tokens"]
    x = network.features(tokens, visible(text["is_real"], 0, ops.shape(tokens)[1], window))
    losses = network.token_losses(x, ops.roll(tokens, -1, axis=1))
    is_scored = ops.cast(ops.roll(text["is_scored"], -1, axis=1), "bool")
    return -ops.sum(ops.where(is_scored, losses, 0.0), axis=1)
