"""Relational attention over a schema and a question, and a logit for each item."""

import keras
from keras import ops

from hornwork.layers import RelationalAttention, TransformerBlock
from hornwork.tasks.link import relations


def linker(width: int, depth: int, heads: int, dropout: float, has_relations: bool) -> keras.Model:
    shapes = {"words": (None, relations.NAME_WORDS), "kinds": (None,), "relations": (None, None)}
    inputs = {name: keras.Input(x, dtype="int32", name=name) for name, x in shapes.items()}
    words = keras.layers.Embedding(relations.WORD_IDS, width, name="embedding")(inputs["words"])
    x = ops.sum(ops.where(ops.expand_dims(inputs["words"] > 0, -1), words, 0), axis=2)
    x += keras.layers.Embedding(len(relations.KINDS), width, name="kind")(inputs["kinds"])
    ids = inputs["relations"] * int(has_relations)
    mask = ops.expand_dims(inputs["kinds"] > relations.PADDING, 1)
    for n in range(depth):
        attention = RelationalAttention(
            heads, width // heads, relations.RELATIONS, name="attention"
        )
        block = TransformerBlock(attention, 2 * width, dropout=dropout, name=f"block{n}")
        x = block(x, relations=ids, attention_mask=mask)
        # With a small initialization, a match would go unnoticed among the many other pairs.
        for table in (attention.key_table, attention.value_table):
            table.assign(keras.random.normal(table.shape))
    x = keras.layers.LayerNormalization(epsilon=1e-5, name="norm")(x)
    logits = keras.layers.Dense(1, dtype="float32", name="logits")(x)
    return keras.Model(inputs, logits, name="linker")
