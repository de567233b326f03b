"""A transformer for full-sentence or simultaneous wait-k translation (Ma et al., 2019)."""

import dataclasses
from typing import Any

import keras
from keras import ops

from hornwork.models.text import decoding
from hornwork.models.text.tied_embedding import TiedEmbedding
from hornwork.ops.types import Index, Tensor


@keras.saving.register_keras_serializable(package="hornwork")
class Translator(keras.Model):
    """Maps `source` and `target` ids to the log-probabilities of each next target token.

    Id 0 is padding. With `wait_k`, target token t, counted from 1, depends only on the first k + t
    − 1 source tokens. The encoder is then causal, so later source tokens change no earlier feature,
    and masking gives exactly the result of streaming.
    """

    def __init__(
        self,
        vocabulary_size: int,
        width: int,
        depth: int,
        heads: int,
        dropout: float = 0.0,
        wait_k: int = 0,
        **kwargs: Any,
    ) -> None:
        from keras_nlp import layers  # An optional dependency.

        super().__init__(**kwargs)
        self.options: dict[str, Any] = {
            **{"vocabulary_size": vocabulary_size, "width": width, "depth": depth, "heads": heads},
            **{"dropout": dropout, "wait_k": wait_k},
        }
        self.embedding = TiedEmbedding(vocabulary_size, width, name="embedding")
        self.positions = layers.SinePositionEncoding(name="positions")
        self.embedding_dropout = keras.layers.Dropout(dropout)
        block = {
            "intermediate_dim": 2 * width,
            "num_heads": heads,
            "dropout": dropout,
            "normalize_first": True,
        }
        self.encoders = [
            layers.TransformerEncoder(**block, name=f"encoder{n}") for n in range(depth)
        ]
        self.decoders = [
            layers.TransformerDecoder(**block, name=f"decoder{n}") for n in range(depth)
        ]
        self.encoder_norm, self.decoder_norm = (
            keras.layers.LayerNormalization(epsilon=1e-5, name=f"{x}_norm")
            for x in ("encoder", "decoder")
        )
        x = keras.KerasTensor((None, None, width))
        for layer in (*self.encoders, self.encoder_norm, self.decoder_norm, self.positions):
            layer(x)
        for layer in self.decoders:
            layer(x, x)
        self.built = True

    def call(self, pair: dict[str, Tensor], training: bool = False) -> Tensor:
        return self.embedding.log_probabilities(
            self.features(pair["source"], pair["target"], training)
        )

    def _embed(self, tokens: Tensor, start: Index = 0, training: bool = False) -> Tensor:
        x = self.embedding(tokens)
        return self.embedding_dropout(x + self.positions(x, start_index=start), training=training)

    def _seen(self, source: Tensor, positions: Tensor, lead: int) -> Tensor:
        """Return the mask (batch, positions, length) of the source tokens each position sees."""
        last = (
            positions[:, None] + lead
            if self.options["wait_k"]
            else positions[:, None] + ops.shape(source)[1]
        )
        is_read = ops.arange(ops.shape(source)[1], dtype="int32") <= last
        return ops.not_equal(source, 0)[:, None] & is_read

    def encode(self, source: Tensor, training: bool = False) -> Tensor:
        x, mask = self._embed(source, training=training), self._seen(source, _indices(source), 0)
        for block in self.encoders:
            x = block(x, attention_mask=mask, training=training)
        return self.encoder_norm(x)

    def features(self, source: Tensor, target: Tensor, training: bool = False) -> Tensor:
        x, encoded = self._embed(target, training=training), self.encode(source, training)
        mask = self._seen(source, _indices(target), self.options["wait_k"] - 1)
        for block in self.decoders:
            x = block(x, encoded, encoder_attention_mask=mask, training=training)
        return self.decoder_norm(x)

    def token_losses(
        self, pair: dict[str, Tensor], smoothing: float = 0.0, training: bool = False
    ) -> Tensor:
        """Return the loss of each `target` token after the start token, and 0 for padding."""
        x, labels = (
            self.features(pair["source"], pair["target"][:, :-1], training),
            pair["target"][:, 1:],
        )
        return self.embedding.token_losses(x, labels, ops.not_equal(labels, 0), smoothing)

    def empty_cache(self, batch: Index, length: Index) -> Tensor:
        heads = self.options["heads"]
        shape = (batch, 2, length, heads, self.options["width"] // heads)
        return ops.zeros(shape, self.compute_dtype)

    def source_caches(self, encoded: Tensor) -> list[Tensor]:
        """Return each decoder block's cross-attention keys and values for the source."""
        batch, length, _ = ops.shape(encoded)
        # The blocks have no call for this alone, and Keras warns of a softmax over one slot.
        caches = {
            **{
                "self_attention_cache": self.empty_cache(batch, 2),
                "self_attention_cache_update_index": 0,
            },
            **{
                "cross_attention_cache": self.empty_cache(batch, length),
                "cross_attention_cache_update_index": 0,
            },
        }
        return [block(encoded[:, :1], encoded, **caches)[2] for block in self.decoders]

    def step(
        self,
        token: Tensor,
        caches: tuple,
        index: Index,
        source: Tensor,
        encoded: Tensor,
        source_caches: list,
    ) -> tuple[Tensor, tuple]:
        """Return the log-probabilities of the token after `index`, and the new caches."""
        x, kept = self._embed(token, index), []
        mask = self._seen(source, ops.reshape(index, (1,)), self.options["wait_k"] - 1)
        for block, self_cache, cross_cache in zip(
            self.decoders, caches, source_caches, strict=True
        ):
            x, self_cache, _ = block(
                x,
                encoded,
                encoder_attention_mask=mask,
                self_attention_cache=self_cache,
                self_attention_cache_update_index=index,
                cross_attention_cache=cross_cache,
            )
            kept.append(self_cache)
        return self.embedding.log_probabilities(self.decoder_norm(x))[:, 0], tuple(kept)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, **self.options}


def _indices(tokens: Tensor) -> Tensor:
    return ops.arange(ops.shape(tokens)[1], dtype="int32")


class SmoothedLosses(keras.Model):
    """Returns a translator's label-smoothed token losses, so that `fit` stores no logits."""

    def __init__(self, network: Translator, smoothing: float) -> None:
        super().__init__(name="smoothed_losses")
        self.network, self.smoothing = network, smoothing
        self.built = True

    def call(self, pair: dict[str, Tensor], training: bool = False) -> Tensor:
        return self.network.token_losses(pair, self.smoothing, training)


@dataclasses.dataclass(frozen=True)
class Search:
    """Decodes `source` into `tokens`, with their `is_new` and `log_probability`.

    Ids below `end` are never generated. A translation of n source tokens is cut off at 2n + 10.
    """

    start: int
    end: int
    beams: int
    length_penalty: float

    def __call__(self, model: Translator, source: Tensor) -> dict[str, Tensor]:
        from keras_nlp import samplers

        (batch, length), encoded = ops.shape(source), model.encode(source)
        room = _limit(length) + 1
        # These are the same for all beams, so they stay out of the cache that the sampler reorders.
        fixed = keras.tree.map_structure(
            lambda x: ops.repeat(x, self.beams, axis=0),
            (source, encoded, model.source_caches(encoded)),
        )
        limits = _limit(
            ops.sum(ops.cast(ops.not_equal(fixed[0], 0), "int32"), axis=1, keepdims=True)
        )

        def step(token: Tensor, caches: tuple, index: Index) -> tuple[Tensor, tuple]:
            logs, caches = model.step(token, caches, index, *fixed)
            logs = decoding.ban_first_ids(self.end, logs)
            return decoding.only(self.end, logs, index + 1 >= limits), caches

        is_greedy = self.beams == 1
        sampler = samplers.GreedySampler() if is_greedy else decoding.beam_sampler(self.beams, True)
        tokens = ops.zeros((batch, room), "int32") + self.start
        caches = tuple(model.empty_cache(batch, room) for _ in model.decoders)
        tokens, is_new = decoding.decode(
            sampler, model, step, tokens, caches, 1, self.end, self.length_penalty
        )
        target = ops.concatenate([tokens[:, :1], ops.where(is_new, tokens, 0)[:, 1:]], axis=1)
        score = -ops.sum(model.token_losses({"source": source, "target": target}), axis=1)
        return {
            "tokens": tokens,
            "is_new": is_new & ops.not_equal(tokens, self.end),
            "log_probability": score,
        }


def _limit(source_length: Any) -> Any:
    return 2 * source_length + 8  # The length counts the source's end.
