"""Predicts the next character or subword with a Transformer-XL, and continues prompts.
Data: a text file, whose end validates; or DATA/{train,val}.txt. It needs the nlp extra."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, final

import keras
import numpy as np
import tensorflow as tf

from hornwork.data import padding, text_files, tokens
from hornwork.errors import UserError
from hornwork.flags.fields import flag, with_default
from hornwork.models.text import continuation
from hornwork.models.text.transformer_xl import CarriedMemory, TransformerXL
from hornwork.outputs import Outputs
from hornwork.report import texts as pictures
from hornwork.report.sections import Section
from hornwork.serving import strings
from hornwork.tasks import sampling
from hornwork.tasks.base import LATER, Call, Endpoint, Facts
from hornwork.tasks.text_task import PROBES, Size, TextTask, Vocabulary
from hornwork.training import inference
from hornwork.training.orders import Order, Streams

# Validation reads a text as several streams at once, and each starts with no memory.
_MOST_STREAMS, _SHORTEST_STREAM = 32, 4096
_ILLUSTRATED = 32_768


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class LanguageModel(sampling.Sampling, Size, Vocabulary, TextTask):
    """Transformer-XL (Dai et al., 2019)."""

    epochs: int = with_default(TextTask, "epochs", 5)
    batch_size: int = with_default(TextTask, "batch_size", 32)
    segment_length: int = flag(64, "The tokens of an example.", at_least=1, at_most=4096)
    memory: int = flag(64, "The tokens before a segment that it sees.", at_least=0, at_most=4096)
    eval_memory: int = flag(
        256, "The same, in validation and prediction.", at_least=0, at_most=4096, also_for=LATER
    )
    cutoffs: tuple[int, ...] = flag(
        (),
        "The ranks at which an adaptive softmax's tails start. Without, the softmax is tied.",
        at_least=1,
    )

    head: ClassVar[str] = "softmax"
    endings: ClassVar[tuple[str, ...]] = (".txt",)

    def read_file(self, path: Path) -> str:
        return text_files.read_text(path, self.encoding)

    def hold_out(self, examples: str, seed: int) -> list[int]:
        """Where the validation text starts."""
        return [min(int(len(examples) * (1 - self.validation_split)), len(examples) - 1)]

    def split(self, examples: str, held_out: list[int]) -> tuple[str, str]:
        return examples[: held_out[0]], examples[held_out[0] :]

    def read_training(self, seed: int) -> tuple[np.ndarray, str, Facts]:
        text, validation, facts = self.read_parts(seed)
        facts["tokenizer"] = self.learn_tokens([text], self.init_from, keep_spaces=True)
        tokenizer, length = tokens.tokenizer(facts["tokenizer"]), self.segment_length
        self.build_sampler(tokenizer.size), self.stop_id(tokenizer)  # Fail before training.
        if list(self.cutoffs) != sorted({x for x in self.cutoffs if x < tokenizer.size}):
            raise UserError(f"--cutoffs must rise, and be below the {tokenizer.size:,} tokens.")
        if len(ids := _opened(tokenizer, [text]).values.numpy()) <= length:
            raise UserError(f"{self.data} is too short for --segment_length={length}.")
        segments = np.lib.stride_tricks.sliding_window_view(ids, length + 1)[::length]
        return segments, validation, facts

    def build_model(self, facts: Facts) -> keras.Model:
        size = tokens.tokenizer(facts["tokenizer"]).size
        # A longer memory works only if no distance is new to the model.
        farthest = max(self.segment_length - 1, self.memory)
        shape = self.width, self.depth, self.heads
        return TransformerXL(
            size, *shape, farthest, self.dropout, self.cutoffs, name="language_model"
        )

    def trainer(self, model: keras.Model, batch_size: int) -> keras.Model:
        return CarriedMemory(model, batch_size, self.memory)

    def order(self, examples: np.ndarray) -> Order:
        return Streams()

    def objective(self, facts: Facts) -> dict[str, Any]:
        return {"loss": keras.ops.multiply}

    def training_batch(
        self, examples: np.ndarray, indices: np.ndarray, rng: np.random.Generator, facts: Facts
    ) -> tuple:
        ids, number = examples[indices], indices.astype("int32")
        batch = {"tokens": ids[:, :-1], "targets": ids[:, 1:], "number": number}
        return batch, np.ones(batch["targets"].shape, "float32")

    def _token_losses(self, model: keras.Model, text: str, facts: Facts) -> np.ndarray:
        ids = _opened(tokens.tokenizer(facts["tokenizer"]), [text]).values.numpy()
        count, length = len(ids) - 1, self.segment_length
        streams = min(max(count // _SHORTEST_STREAM, 1), _MOST_STREAMS)
        ids = np.pad(ids, (0, -count % (streams * length)))
        inputs, targets = (x.reshape(streams, -1, length) for x in (ids[:-1], ids[1:]))
        memory = np.zeros((streams, self.depth, self.eval_memory, self.width), "float32")
        state, losses = {"memory": memory, "held": np.zeros(streams, "int32")}, []
        for n in range(inputs.shape[1]):
            segment = {"tokens": inputs[:, n], "targets": targets[:, n], **state}
            state = inference.call(model, segment, TransformerXL.read)
            losses.append(state.pop("losses"))
        return np.stack(losses, axis=1).ravel()[:count].astype("float64")

    def score(self, model: keras.Model, examples: str, facts: Facts) -> dict[str, float]:
        losses = self._token_losses(model, examples, facts)
        return {
            "loss": float(losses.mean()),
            "bits_per_character": float(losses.sum() / math.log(2) / len(examples)),
            "perplexity": math.exp(min(losses.mean(), 700)),
        }

    def illustrate(self, model: keras.Model, examples: str, facts: Facts) -> list[Section]:
        text = examples[:_ILLUSTRATED]
        bits = {
            slots: dataclasses.replace(self, eval_memory=slots).score(model, text, facts)[
                "bits_per_character"
            ]
            for slots in sorted({0, self.memory, self.eval_memory})
        }
        prompts = [text[n * len(text) // 3 :][:100] for n in range(3)]
        drawing = dataclasses.replace(self, sampler="top_p", max_tokens=min(self.max_tokens, 300))
        answers = [x["text"] for x in drawing._records(model, prompts, facts)]
        return [pictures.memory(bits, len(text)), pictures.continuations(prompts, answers)]

    @property
    def _window(self) -> int:
        return self.segment_length + self.eval_memory

    def _continuing(self, model: keras.Model, facts: Facts) -> Callable[..., dict[str, Any]]:
        tokenizer = tokens.tokenizer(facts["tokenizer"])
        sampler, stop = self.build_sampler(tokenizer.size), self.stop_id(tokenizer)
        layer = continuation.Continuation(
            model, sampler, self.max_tokens, self._window, stop, banned=tokens.RESERVED
        )

        def go_on(call: Call, prompts: Any, batch_number: int = 0) -> dict[str, Any]:
            batch = _padded_at_start(_opened(tokenizer, prompts))
            seed = np.random.default_rng([self.sample_seed, batch_number]).integers(2**29)
            seeds = int(seed) + tf.range(tf.size(prompts)) * sampling.LONGEST
            results = call(layer, {**batch, "seeds": seeds})
            text = tokenizer.decode(tf.ragged.boolean_mask(results["tokens"], results["is_new"]))
            return {"text": text, "log_probability": results["log_probability"]}

        return go_on

    def _records(self, model: keras.Model, prompts: list[str], facts: Facts) -> Iterator[dict]:
        longest = max(map(len, tokens.encode_all(tokens.tokenizer(facts["tokenizer"]), prompts)))
        if longest + self.max_tokens > sampling.LONGEST:
            raise UserError(
                f"A prompt of {longest:,} tokens and --max_tokens={self.max_tokens} are together "
                f"over the limit of {sampling.LONGEST:,}."
            )
        go_on = self._continuing(model, facts)
        for number, rows in enumerate(inference.batch_rows(len(prompts), self.batch_size)):
            results = go_on(inference.call, [prompts[n] for n in rows], number)
            for n, text, score in zip(
                rows, results["text"].numpy(), results["log_probability"], strict=True
            ):
                yield {"input": prompts[n], "text": text.decode(), "log_probability": float(score)}

    def predict(
        self, model: keras.Model, inputs: Sequence[str], facts: Facts, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        return self._records(model, self.texts_in(inputs, lambda x: [self.read_file(x)]), facts)

    def serving(self, model: keras.Model, facts: Facts) -> dict[str, Endpoint]:
        tokenizer = tokens.tokenizer(facts["tokenizer"])
        method = functools.partial(continuation.log_probability, window=self._window)

        def log_probability(call: Call, texts: Any) -> Any:
            batch = _padded_at_start(_opened(tokenizer, texts))
            return call(
                model,
                {**batch, "is_scored": tf.cast(tf.cumsum(batch["is_real"], axis=1) > 1, tf.int32)},
                method,
            )

        go_on, resources = self._continuing(model, facts), tokenizer.resources
        return {
            "serve": Endpoint(
                [strings("prompts")], go_on, PROBES[1:], is_compared=False, resources=resources
            ),
            "log_probability": Endpoint([strings("texts")], log_probability, PROBES),
        }


def _opened(tokenizer: tokens.Tokenizer, texts: Any) -> tf.RaggedTensor:
    """A line's end comes first, so that a text's first token is predicted like any other."""
    return tokenizer.encode(tf.strings.join(["\n", texts]))


def _padded_at_start(ids: tf.RaggedTensor) -> dict[str, tf.Tensor]:
    parts = {"tokens": ids, "is_real": tf.ones_like(ids)}
    return {name: padding.dense(tf.reverse(x, [1]))[:, ::-1] for name, x in parts.items()}
