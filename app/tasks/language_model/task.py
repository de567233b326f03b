"""A Transformer-XL (Dai et al., 2019) that reads its text as a few long streams."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, final

import keras
import numpy as np
import tensorflow as tf

from hornwork.core.errors import UserError
from hornwork.core.outputs import Outputs
from hornwork.data.split_readers import RowReader
from hornwork.data.text import text_files, tokens
from hornwork.flags.fields import LATER, PREDICT, flag, with_default
from hornwork.models.text import continuation
from hornwork.models.text.transformer_xl import CarriedMemory, TransformerXL
from hornwork.report import previews
from hornwork.report.sections import Section
from hornwork.tasks.base import Call, Endpoint, Evaluation, Service, Task, TrainingSetup
from hornwork.tasks.language_model import pictures
from hornwork.tasks.language_model.sampling import LONGEST, build_sampler, stop_id
from hornwork.tasks.options.texts import TokenTask
from hornwork.tasks.shared.endpoints import TEXT_PROBES, strings
from hornwork.tasks.shared.texts import TokenMetadata, learn_tokens, texts_in, tokenizer_of
from hornwork.training import inference
from hornwork.training.batching import padding
from hornwork.training.batching.samplers import Streams
from hornwork.training.headline import Baseline, Headline, bootstrap

# Validation reads a text as several streams at once, and each starts with no memory.
_MAX_STREAMS, _MIN_STREAM_LENGTH = 32, 4096
_REPORT_CHARACTERS = 32_768
# The interval resamples passages of this many tokens, or shorter ones if they would be too few.
_PASSAGE_LENGTH, _MIN_PASSAGES = 1024, 20


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class LanguageModel(TokenTask):
    """Predicts the next character or subword, and continues prompts."""

    epochs: int = with_default(Task, "epochs", 5)
    batch_size: int = with_default(Task, "batch_size", 32)
    segment_length: int = flag(64, "The tokens per training segment.", at_least=1, at_most=4096)
    memory: int = flag(64, "The tokens of memory in training.", at_least=0, at_most=4096)
    eval_memory: int = flag(
        256, "The --memory in validation and prediction.", at_least=0, at_most=4096, also_for=LATER
    )
    cutoffs: tuple[int, ...] = flag(
        (), "Use an adaptive softmax whose tails start at these ranks of frequency.", at_least=1
    )
    sampler: str = flag(
        "greedy",
        "How `predict` chooses each token.",
        choices=("greedy", "beam", "top_k", "top_p"),
        also_for=PREDICT,
    )
    max_tokens: int = flag(
        200, "The most tokens to generate.", at_least=1, below=LONGEST, also_for=PREDICT
    )
    stop: str = flag("", r"The token that stops generation; \n is a newline.", also_for=PREDICT)
    beams: int = flag(
        4, "The beam width of --sampler=beam.", at_least=1, at_most=64, also_for=PREDICT
    )
    top_k: int = flag(10, "How many tokens top_k samples from.", at_least=1, also_for=PREDICT)
    top_p: float = flag(
        0.9, "The probability mass of --sampler=top_p.", above=0, at_most=1, also_for=PREDICT
    )
    temperature: float = flag(1.0, "The sampling temperature.", above=0, also_for=PREDICT)
    sample_seed: int = flag(0, "The seed for top_k and top_p.", at_least=0, also_for=PREDICT)

    head: ClassVar[str] = "softmax"

    def _read(self, path: Path) -> str:
        return text_files.read_text(path, self.encoding)

    @property
    def _reader(self) -> RowReader:
        """Return a reader that holds out the end of the text, and records the offset."""
        return RowReader(
            self,
            lambda data: text_files.find_splits(data, [".txt"]),
            self._read,
            lambda text, _: [min(int(len(text) * (1 - self.validation_split)), len(text) - 1)],
            lambda text, held_out: (text[: held_out[0]], text[held_out[0] :]),
        )

    def read_training(
        self, seed: int, stored: TokenMetadata | None = None
    ) -> tuple[np.ndarray, str, TokenMetadata]:
        text, validation, split_metadata = self._reader.training(seed, stored)
        record = learn_tokens(self, [text], keep_spaces=True)
        tokenizer, length = tokens.tokenizer(record), self.segment_length
        self._decoding(tokenizer)  # Check the decoding flags now, rather than after training.
        if list(self.cutoffs) != sorted({x for x in self.cutoffs if x < tokenizer.size}):
            raise UserError(
                f"--cutoffs must increase, and be below the vocabulary size, {tokenizer.size:,}."
            )
        if len(ids := _encode_after_newline(tokenizer, [text]).values.numpy()) <= length:
            raise UserError(f"{self.data} is too short for --segment_length={length}.")
        segments = np.lib.stride_tricks.sliding_window_view(ids, length + 1)[::length]
        return segments, validation, {**split_metadata, "tokenizer": record}

    def read_validation(self, data: str, metadata: TokenMetadata) -> str:
        return self._reader.validation(data, metadata)

    def preview(self, training: np.ndarray, validation: str, metadata: Any) -> list[Section]:
        length = 200
        passages = [[validation[n : n + length]] for n in range(0, len(validation), length)]
        return previews.of_splits(None, passages, functools.partial(previews.rows, ["text"]))

    def build_model(self, metadata: TokenMetadata) -> keras.Model:
        # Clip distances to those seen in training, so that a longer --eval_memory works.
        max_distance = max(self.segment_length - 1, self.memory)
        shape = tokenizer_of(metadata).size, self.width, self.depth, self.heads
        return TransformerXL(
            *shape, max_distance, self.dropout, self.cutoffs, name="language_model"
        )

    def training_setup(
        self, model: keras.Model, examples: np.ndarray, metadata: Any
    ) -> TrainingSetup:
        return TrainingSetup(
            Streams(), training_model=lambda size: CarriedMemory(model, size, self.memory)
        )

    def objective(self, metadata: TokenMetadata) -> dict[str, Any]:
        return {"loss": keras.ops.multiply}  # The model outputs losses; the targets are weights.

    def training_batch(
        self, examples: np.ndarray, indices: np.ndarray, rng: np.random.Generator, metadata: Any
    ) -> tuple:
        ids, number = examples[indices], indices.astype("int32")
        batch = {"tokens": ids[:, :-1], "targets": ids[:, 1:], "number": number}
        return batch, np.ones(batch["targets"].shape, "float32")

    def _token_losses(self, model: keras.Model, ids: np.ndarray) -> np.ndarray:
        count, length = len(ids) - 1, self.segment_length
        streams = min(max(count // _MIN_STREAM_LENGTH, 1), _MAX_STREAMS)
        ids = np.pad(ids, (0, -count % (streams * length)))
        inputs, targets = (x.reshape(streams, -1, length) for x in (ids[:-1], ids[1:]))
        memory = np.zeros((streams, self.depth, self.eval_memory, self.width), "float32")
        carried, losses = {"memory": memory, "held": np.zeros(streams, "int32")}, []
        for n in range(inputs.shape[1]):
            segment = {"tokens": inputs[:, n], "targets": targets[:, n], **carried}
            carried = inference.call(model, segment, TransformerXL.read)
            losses.append(carried.pop("losses"))
        return np.stack(losses, axis=1).ravel()[:count].astype("float64")

    def score(self, model: keras.Model, examples: str, metadata: TokenMetadata) -> Evaluation:
        tokenizer = tokenizer_of(metadata)
        ids = _encode_after_newline(tokenizer, [examples]).values.numpy()
        losses = self._token_losses(model, ids)
        metrics = {
            "loss": float(losses.mean()),
            "bits_per_character": float(losses.sum() / math.log(2) / len(examples)),
            "perplexity": math.exp(min(losses.mean(), 700)),
        }
        return Evaluation(
            metrics,
            lambda: self._report_sections(model, examples, metadata),
            headline=_headline(tokenizer, ids[1:], losses, len(examples)),
        )

    def _report_sections(
        self, model: keras.Model, examples: str, metadata: TokenMetadata
    ) -> list[Section]:
        text, bits = examples[:_REPORT_CHARACTERS], {}
        for memory in sorted({0, self.memory, self.eval_memory}):
            scores = dataclasses.replace(self, eval_memory=memory).score(model, text, metadata)
            bits[memory] = scores["bits_per_character"]
        prompts = [text[n * len(text) // 3 :][:100] for n in range(3)]
        sampling = dataclasses.replace(self, sampler="top_p", max_tokens=min(self.max_tokens, 300))
        answers = [x["text"] for x in sampling._predictor(model, metadata)(prompts)]
        return [pictures.memory(bits, len(text)), pictures.continuations(prompts, answers)]

    @property
    def _window(self) -> int:
        return self.segment_length + self.eval_memory

    def _decoding(self, tokenizer: tokens.Tokenizer) -> tuple[Any, int | None]:
        """Return the sampler and the id of the stop token."""
        options = self.beams, self.top_k, self.top_p, self.temperature
        return build_sampler(self.sampler, *options, tokenizer.size), stop_id(self.stop, tokenizer)

    def _generator(self, model: keras.Model, tokenizer: tokens.Tokenizer) -> Callable[..., dict]:
        sampler, stop = self._decoding(tokenizer)
        layer = continuation.Continuation(
            model, sampler, self.max_tokens, self._window, stop, banned=tokens.RESERVED
        )

        def generate(call: Call, prompts: Any, batch_number: int = 0) -> dict[str, Any]:
            batch = _left_padded(_encode_after_newline(tokenizer, prompts))
            seed = np.random.default_rng([self.sample_seed, batch_number]).integers(2**29)
            seeds = int(seed) + tf.range(tf.size(prompts)) * LONGEST
            results = call(layer, {**batch, "seeds": seeds})
            text = tokenizer.decode(tf.ragged.boolean_mask(results["tokens"], results["is_new"]))
            return {"text": text, "log_probability": results["log_probability"]}

        return generate

    def _predictor(
        self, model: keras.Model, metadata: TokenMetadata
    ) -> Callable[[Sequence[str]], Iterator[dict[str, Any]]]:
        """Return a function from prompts to records, whose calls share one compiled decoder."""
        tokenizer = tokenizer_of(metadata)
        generate = self._generator(model, tokenizer)

        def records(prompts: Sequence[str]) -> Iterator[dict[str, Any]]:
            longest = max(map(len, tokens.encode_all(tokenizer, prompts)))
            if longest + self.max_tokens > LONGEST:
                raise UserError(
                    f"A prompt of {longest:,} tokens and --max_tokens={self.max_tokens} are "
                    f"together over the limit of {LONGEST:,}."
                )
            for number, rows in enumerate(inference.batch_rows(len(prompts), self.batch_size)):
                outputs = generate(inference.call, [prompts[n] for n in rows], number)
                columns = rows, outputs["text"].numpy(), outputs["log_probability"]
                for n, text, score in zip(*columns, strict=True):
                    yield {
                        "input": prompts[n],
                        "text": text.decode(),
                        "log_probability": float(score),
                    }

        return records

    def predict(
        self, model: keras.Model, inputs: Sequence[str], metadata: TokenMetadata, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        prompts = texts_in(inputs, lambda path: [self._read(path)])
        return self._predictor(model, metadata)(prompts)

    def service(self, model: keras.Model, metadata: Any) -> Service:
        records = self._predictor(model, metadata)
        return Service(
            "A",
            text="a prompt",
            is_batched=self.sampler in ("greedy", "beam"),  # Random draws depend on the batch.
            max_inputs=8,
            predict=lambda prompts, _: records(prompts),
        )

    def serving(self, model: keras.Model, metadata: TokenMetadata) -> dict[str, Endpoint]:
        tokenizer = tokenizer_of(metadata)
        method = functools.partial(continuation.log_probability, window=self._window)

        def log_probability(call: Call, texts: Any) -> Any:
            batch = _left_padded(_encode_after_newline(tokenizer, texts))
            is_scored = tf.cast(tf.cumsum(batch["is_real"], axis=1) > 1, tf.int32)
            return call(model, {**batch, "is_scored": is_scored}, method)

        generate, resources = self._generator(model, tokenizer), tokenizer.resources
        return {
            "serve": Endpoint(
                [strings("prompts")],
                generate,
                TEXT_PROBES[1:],
                is_compared=False,
                resources=resources,
            ),
            "log_probability": Endpoint([strings("texts")], log_probability, TEXT_PROBES),
        }


def _headline(
    tokenizer: tokens.Tokenizer, ids: np.ndarray, losses: np.ndarray, characters: int
) -> Headline:
    starts = np.arange(0, len(ids), np.clip(len(ids) // _MIN_PASSAGES, 1, _PASSAGE_LENGTH))
    passages = tokenizer.decode(tf.RaggedTensor.from_row_starts(ids, starts))
    # Decoding drops unknown characters, so the lengths are scaled to add up to the text's.
    lengths = np.maximum(tf.strings.length(passages, unit="UTF8_CHAR").numpy(), 1)
    bits = np.add.reduceat(losses, starts) / math.log(2)
    statistics = np.c_[bits, lengths * (characters / lengths.sum())]
    counts = np.unique(ids, return_counts=True)[1]
    unigram = float(counts @ np.log2(len(ids) / counts) / characters)
    baseline = Baseline("Predicting each token by its frequency in this text", unigram)
    return Headline("bits_per_character", bootstrap(statistics, lambda x: x[0] / x[1]), baseline)


def _encode_after_newline(tokenizer: tokens.Tokenizer, texts: Any) -> tf.RaggedTensor:
    """Prepend a newline, so that a text's first token is predicted like any other."""
    return tokenizer.encode(tf.strings.join(["\n", texts]))


def _left_padded(ids: tf.RaggedTensor) -> dict[str, tf.Tensor]:
    parts = {"tokens": ids, "is_real": tf.ones_like(ids)}
    return {name: padding.dense(tf.reverse(x, [1]))[:, ::-1] for name, x in parts.items()}
