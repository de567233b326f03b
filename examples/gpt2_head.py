"""Fine-tune keras-nlp's GPT-2 on a text file without ever holding its logits.

python examples/gpt2_head.py FILE. It needs the nlp extra.
"""

import sys
from pathlib import Path

import keras
import keras_nlp
import numpy as np

from hornwork.layers import LinearSoftmaxHead
from hornwork.losses import Precomputed

PRESET, LENGTH, WINDOWS = "hf://distilbert/distilgpt2", 64, 20

backbone = keras_nlp.models.GPT2Backbone.from_preset(PRESET)
head = LinearSoftmaxHead(
    backbone.vocabulary_size, use_bias=False, tied_to=backbone, ignore_class=-1
)
labels = keras.Input((None,), dtype="int32", name="labels")
inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in backbone.input}
model = keras.Model({**inputs, "labels": labels}, head(backbone(inputs), labels))
model.compile(keras.optimizers.Adam(1e-4), Precomputed())

text = Path(sys.argv[1]).read_text(encoding="utf-8")[: 10 * LENGTH * WINDOWS]
ids = np.array(keras_nlp.models.GPT2Tokenizer.from_preset(PRESET)(text), "int32")
windows = ids[: WINDOWS * (LENGTH + 1)].reshape(WINDOWS, LENGTH + 1)
tokens, targets = windows[:, :-1], windows[:, 1:]
data = {"token_ids": tokens, "padding_mask": np.ones_like(tokens), "labels": targets}
held_out = {name: x[-4:] for name, x in data.items()}

logits = keras_nlp.models.GPT2CausalLM(backbone).predict_on_batch({x: held_out[x] for x in inputs})
dense = keras.losses.SparseCategoricalCrossentropy(from_logits=True)(held_out["labels"], logits)
print(f"keras-nlp's own loss: {float(dense):.4f}")
print(f"The head's: {model.evaluate(held_out, targets[-4:], verbose=0):.4f}")
model.fit({name: x[:-4] for name, x in data.items()}, targets[:-4], batch_size=4, verbose=0)
print(
    f"After four steps on the text before: {model.evaluate(held_out, targets[-4:], verbose=0):.4f}"
)
