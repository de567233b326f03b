"""A language model that remembers earlier segments (Dai et al., 2019), and its training."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from hornwork.layers import AdaptiveSoftmax, RelativeAttention, TransformerBlock
from hornwork.layers.parts.cache import Cache
from hornwork.models.text.tied_embedding import TiedEmbedding
from hornwork.ops.backends import native
from hornwork.ops.types import Index, Tensor


@keras.saving.register_keras_serializable(package="hornwork")
class TransformerXL(keras.Model):
    """Maps token ids (batch, length) to the log-probabilities of each next token.

    With `cutoffs` the softmax is adaptive, and without them it is tied to the embedding.
    """

    def __init__(
        self,
        vocabulary_size: int,
        width: int,
        depth: int,
        heads: int,
        max_distance: int,
        dropout: float = 0.0,
        cutoffs: Sequence[int] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.options = {
            **{"vocabulary_size": vocabulary_size, "width": width, "depth": depth, "heads": heads},
            **{"max_distance": max_distance, "dropout": dropout, "cutoffs": list(cutoffs)},
        }
        self.embedding = TiedEmbedding(vocabulary_size, width, name="embedding")
        self.blocks = [
            TransformerBlock(
                RelativeAttention(
                    heads, width // heads, max_distance=max_distance, name="attention"
                ),
                4 * width,
                activation="relu",
                dropout=dropout,
                name=f"block{n}",
            )
            for n in range(depth)
        ]
        self.norm = keras.layers.LayerNormalization(epsilon=1e-5, name="norm")
        self.softmax = (
            AdaptiveSoftmax(vocabulary_size, cutoffs, name="softmax") if cutoffs else None
        )
        for layer in filter(None, [*self.blocks, self.norm, self.softmax]):
            layer(keras.KerasTensor((None, None, width)))
        self.built = True

    def call(self, tokens: Tensor, training: bool = False) -> Tensor:
        return self.log_probabilities(self.features(tokens, training=training))

    def features(
        self, tokens: Tensor, mask: Tensor | None = None, training: bool = False
    ) -> Tensor:
        x = self.embedding(tokens)
        for block in self.blocks:
            x = block(x, attention_mask=mask, training=training)
        return self.norm(x)

    def log_probabilities(self, x: Tensor) -> Tensor:
        return self.softmax(x) if self.softmax else self.embedding.log_probabilities(x)

    def token_losses(self, x: Tensor, targets: Tensor) -> Tensor:
        if self.softmax:
            return self.softmax(x, targets)
        return self.embedding.token_losses(x, targets, ops.ones_like(targets, "bool"))

    def read(self, segment: dict[str, Tensor], training: bool = False) -> dict[str, Tensor]:
        """Return the `losses` of a segment's `targets`, and the next `memory` and `held`.

        `memory` (batch, depth, slots, width) has each block's latest inputs, of which the last
        `held` (batch,) are real.
        """
        x, memory, kept = self.embedding(segment["tokens"]), segment["memory"], []
        slots, length = ops.shape(memory)[2], ops.shape(x)[1]
        mask = ops.arange(slots + length, dtype="int32") >= slots - segment["held"][:, None, None]
        for n, block in enumerate(self.blocks):
            earlier = ops.cast(memory[:, n], x.dtype)
            kept.append(ops.concatenate([earlier, x], axis=1)[:, length:])
            x = block(x, memory=earlier, attention_mask=mask, training=training)
        return {
            "losses": self.token_losses(self.norm(x), segment["targets"]),
            "memory": ops.stop_gradient(ops.cast(ops.stack(kept, axis=1), "float32")),
            "held": ops.minimum(segment["held"] + length, slots),
        }

    def empty_cache(self, batch_size: Index, length: Index) -> tuple[Cache, ...]:
        return tuple(block.empty_cache(batch_size, length) for block in self.blocks)

    def extend(
        self, tokens: Tensor, mask: Tensor, cache: tuple[Cache, ...], index: Index
    ) -> tuple[Tensor, tuple[Cache, ...]]:
        """Write tokens to the cache from slot `index`. Return their features and the new cache."""
        x, caches = self.embedding(tokens), []
        for block, block_cache in zip(self.blocks, cache, strict=True):
            x, block_cache = block(
                x, attention_mask=mask, cache=block_cache, cache_update_index=index
            )
            caches.append(block_cache)
        return self.norm(x), tuple(caches)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, **self.options}


class CarriedMemory(keras.Model):
    """Gives a `TransformerXL`'s token losses, and carries its memory from step to step of `fit`.

    Each row has a segment `number`, and keeps its memory only if that row had the preceding number
    in the last step. The memory of the global batch is a weight, so a checkpoint holds it in one
    form for any number of devices.
    """

    def __init__(self, network: TransformerXL, batch_size: int, slots: int) -> None:
        super().__init__(name="carried_memory", autocast=False)
        self.network = network
        shape = (batch_size, len(network.blocks), slots, network.options["width"])
        self.memory, self.held, self.last_number = (
            self.add_weight(size, "zeros", "float32", trainable=False, autocast=False, name=name)
            for name, size in [("memory", shape), ("held", shape[:1]), ("last_number", shape[:1])]
        )
        self.built = True

    def call(self, batch: dict[str, Tensor], training: bool = False) -> Tensor:
        if not training:  # Keras traces this once for the shapes, outside any replica.
            x = self.network.features(batch["tokens"])
            return self.network.token_losses(x, batch["targets"])
        number = ops.cast(batch["number"] % 2**24, "float32")
        continues = ops.equal(_own_rows(self.last_number) + 1, number)
        held = ops.cast(ops.where(continues, _own_rows(self.held), 0.0), "int32")
        segment = {**batch, "memory": _own_rows(self.memory), "held": held}
        results = self.network.read(segment, training=True)
        # A step that overflows in float16 is skipped, and must not spoil those after it.
        memory = ops.where(ops.isfinite(results["memory"]), results["memory"], 0.0)
        self.memory.assign(_all_rows(memory))
        self.held.assign(_all_rows(ops.cast(results["held"], "float32")))
        self.last_number.assign(_all_rows(number))
        return results["losses"]


def _own_rows(variable: keras.Variable) -> Tensor:
    (index, count), rows = native.replica(), variable.shape[0]
    # On torch, assigning would change the tensor that the backward pass has kept.
    whole = ops.copy(ops.convert_to_tensor(variable))
    return ops.reshape(whole, (count, rows // count, *variable.shape[1:]))[index]


def _all_rows(x: Tensor) -> Tensor:
    index, count = native.replica()
    if count == 1:
        return x
    return native.replica_sum(
        ops.concatenate([x * ops.cast(ops.equal(index, n), x.dtype) for n in range(count)])
    )
