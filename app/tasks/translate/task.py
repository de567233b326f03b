"""Translation with an encoder and a decoder that share one vocabulary."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias, final

import keras
import numpy as np
import tensorflow as tf

from hornwork.core import extras
from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.core.outputs import Outputs
from hornwork.data import duplicates
from hornwork.data.split_readers import RowReader
from hornwork.data.text import aligned, text_files, tokens
from hornwork.data.text.tokens import Tokenizer
from hornwork.flags.fields import LATER, flag, with_default
from hornwork.models.text.translator import Search, SmoothedLosses, Translator
from hornwork.report import previews, texts
from hornwork.report.sections import Section
from hornwork.tasks.base import Call, Endpoint, Evaluation, Service, Task, TrainingSetup
from hornwork.tasks.options.text_files import BadRows
from hornwork.tasks.options.texts import TokenTask
from hornwork.tasks.shared.endpoints import TEXT_PROBES, strings
from hornwork.tasks.shared.texts import TokenMetadata, learn_tokens, texts_in, tokenizer_of
from hornwork.tasks.translate import bleu
from hornwork.training import inference
from hornwork.training.batching import padding
from hornwork.training.batching.samplers import ByLength
from hornwork.training.headline import Baseline, Headline

Pairs: TypeAlias = list[list[str]]
Encoded: TypeAlias = list[tuple[np.ndarray, np.ndarray]]


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Translate(BadRows, TokenTask):
    """Translates sentences, offline or simultaneously (wait-k)."""

    source: str = flag("", "The extension of the source files, such as de.", also_for=LATER)
    target: str = flag("", "The extension of the target files, such as en.", also_for=LATER)
    wait_k: int = flag(
        0,
        "Read K source tokens, then write one per token read. 0 reads the whole sentence.",
        at_least=0,
    )
    label_smoothing: float = flag(
        0.1, "The fraction of each target to spread over all tokens.", at_least=0, below=1
    )
    max_length: int = flag(
        256,
        "Refuse sentences with more tokens than this.",
        at_least=1,
        at_most=2048,
        also_for=LATER,
    )
    beams: int = flag(
        4, "The beam width. 1 is greedy decoding.", at_least=1, at_most=64, also_for=LATER
    )
    length_penalty: float = flag(
        1.0, "Divide a beam's score by its length to this power.", at_least=0, also_for=LATER
    )
    bleu_tokenizer: str = flag(
        "auto",
        "The sacrebleu tokenizer for BLEU. auto chooses by the language of the references.",
        choices=("auto", "13a", "intl", "zh", "char", "none", "ja-mecab", "ko-mecab"),
        also_for=("evaluate", "resume"),
    )
    tokens: str = with_default(TokenTask, "tokens", "subwords")
    epochs: int = with_default(Task, "epochs", 15)

    def read_file(self, path: Path) -> Pairs:
        if (target := aligned.other_side(path, self.target)) == path:
            raise UserError(f"{path} is the target side. Name the file of --source={self.source}.")
        return aligned.read_pairs(path, target, self.encoding, self.skip_bad_rows)

    @property
    def _reader(self) -> RowReader:
        source, target = (x.lstrip(".").lower() for x in (self.source, self.target))
        if not (source and target) or source == target:
            raise UserError("Give two different file extensions, as in --source=de --target=en.")
        return RowReader(
            self,
            lambda data: text_files.find_splits(data, [f".{source}"]),
            self.read_file,
            content=lambda pairs: [duplicates.text_key(pair[0]) for pair in pairs],
        )

    def read_training(
        self, seed: int, stored: TokenMetadata | None = None
    ) -> tuple[Encoded, Pairs, TokenMetadata]:
        for module in ("keras_nlp", "sacrebleu"):
            extras.require(module, "nlp", "translate")
        pairs, validation, split_metadata = self._reader.training(seed, stored)
        logger.info(self._signature(validation))
        record = learn_tokens(self, [x for pair in pairs for x in pair])
        tokenizer = tokens.tokenizer(record)
        self._lengths([x for pair in pairs + validation for x in pair], tokenizer)
        sources = tokens.rows_of(_encode_sources([x for x, _ in pairs], tokenizer))
        targets = tokens.rows_of(_encode_targets([x for _, x in pairs], tokenizer))
        examples = list(zip(sources, targets, strict=True))
        return examples, validation, {**split_metadata, "tokenizer": record}

    def read_validation(self, data: str, metadata: TokenMetadata) -> Pairs:
        pairs = self._reader.validation(data, metadata)
        logger.info(self._signature(pairs))
        return pairs

    def _signature(self, pairs: Pairs) -> str:
        return bleu.signature([x for _, x in pairs], self.target, self.bleu_tokenizer)

    def _lengths(self, sentences: Sequence[str], tokenizer: Tokenizer) -> list[int]:
        """Return each sentence's length in tokens, and refuse any over --max_length."""
        lengths = list(map(len, tokens.encode_all(tokenizer, sentences)))
        if max(lengths) > self.max_length:
            raise UserError(
                f"The sentence that starts with {sentences[int(np.argmax(lengths))][:60]!r} has "
                f"{max(lengths):,} tokens, over --max_length={self.max_length}. Raise the limit."
            )
        return lengths

    def preview(self, training: Encoded, validation: Pairs, metadata: Any) -> list[Section]:
        return previews.of_splits(
            None, validation, lambda x: previews.rows(["source", "target"], x)
        )

    def build_model(self, metadata: TokenMetadata) -> keras.Model:
        shape = tokenizer_of(metadata).size, self.width, self.depth, self.heads
        return Translator(*shape, self.dropout, self.wait_k, name="translator")

    def training_setup(self, model: keras.Model, examples: Encoded, metadata: Any) -> TrainingSetup:
        return TrainingSetup(
            ByLength(np.array([max(map(len, pair)) for pair in examples])),
            training_model=lambda _: SmoothedLosses(model, self.label_smoothing),
        )

    def objective(self, metadata: TokenMetadata) -> dict[str, Any]:
        return {"loss": keras.ops.multiply}  # The model outputs losses; the targets are weights.

    def training_batch(
        self, examples: Encoded, indices: np.ndarray, rng: np.random.Generator, metadata: Any
    ) -> tuple:
        source = padding.pad([examples[n][0] for n in indices])
        target = padding.pad([examples[n][1] for n in indices])
        weights = padding.mean_weights(target[:, 1:] != tokens.PAD)
        return {"source": source, "target": target}, weights

    def _translate(
        self, model: keras.Model, tokenizer: Tokenizer, call: Call, sources: Any
    ) -> dict:
        beams = 1 if self.wait_k else self.beams
        search = Search(tokens.START, tokens.END, beams, self.length_penalty)
        outputs = call(model, padding.dense(_encode_sources(sources, tokenizer)), search)
        ids = tf.ragged.boolean_mask(outputs["tokens"], outputs["is_new"])
        text, score = tokenizer.decode(ids), outputs["log_probability"]
        return {"text": text, "length": ids.row_lengths(), "log_probability": score}

    def _records(self, model: keras.Model, sources: list[str], tokenizer: Tokenizer) -> list[dict]:
        def predict_batch(rows: np.ndarray) -> dict[str, Any]:
            return self._translate(model, tokenizer, inference.call, [sources[n] for n in rows])

        lengths = self._lengths(sources, tokenizer)
        outputs = inference.collect(predict_batch, len(sources), self.batch_size, lengths=lengths)
        return [
            {
                "input": source,
                "text": outputs["text"][n].decode(),
                "log_probability": float(outputs["log_probability"][n]),
                "average_lagging": average_lagging(lengths[n], outputs["length"][n], self.wait_k),
            }
            for n, source in enumerate(sources)
        ]

    def score(self, model: keras.Model, examples: Pairs, metadata: TokenMetadata) -> Evaluation:
        def score_batch(rows: np.ndarray) -> Any:
            sides = [sources[n] for n in rows], [targets[n] for n in rows]
            return _log_probability(model, tokenizer, inference.call, *sides)

        tokenizer = tokenizer_of(metadata)
        sources, targets = map(list, zip(*examples, strict=True))
        lengths = self._lengths(targets, tokenizer)
        records = self._records(model, sources, tokenizer)
        scores = inference.collect(score_batch, len(examples), self.batch_size, lengths=lengths)
        loss = -scores.sum(dtype="float64") / (sum(lengths) + len(targets))  # Count the end tokens.
        hypotheses = [x["text"] for x in records]
        against = targets, self.target, self.bleu_tokenizer
        metrics = {
            "loss": float(loss),
            "perplexity": math.exp(min(loss, 700)),
            "bleu": bleu.score(hypotheses, *against),
            "average_lagging": float(np.mean([x["average_lagging"] for x in records])),
        }
        interval = bleu.interval(hypotheses, *against, self._reader.groups_of(examples))
        baseline = Baseline("Copying the source", bleu.score(sources, *against))
        columns = sources, targets, hypotheses, -scores / np.add(lengths, 1)
        return Evaluation(
            metrics,
            lambda: self._report_sections(model, examples, metadata),
            headline=Headline("bleu", interval, baseline),
            by_example=lambda: (
                dict(zip(("input", "label", "prediction", "loss"), row, strict=True))
                for row in zip(*columns, strict=True)
            ),
        )

    def _report_sections(
        self, model: keras.Model, examples: Pairs, metadata: TokenMetadata
    ) -> list[Section]:
        pairs = examples[: texts.SHOWN]
        records = self._records(model, [source for source, _ in pairs], tokenizer_of(metadata))
        rows = [[*pair, record["text"]] for pair, record in zip(pairs, records, strict=True)]
        header = ["source", "reference", "translation"]
        note = f"The first validation sentences. {self._signature(examples)}"
        return [texts.examples("Translations", note, header, rows)]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], metadata: TokenMetadata, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        def read(path: Path) -> list[str]:  # Keep blank lines, so the output stays aligned.
            return text_files.read_lines(path, self.encoding)

        return iter(self._records(model, texts_in(inputs, read), tokenizer_of(metadata)))

    def service(self, model: keras.Model, metadata: Any) -> Service:
        return Service("A", text="a sentence", max_inputs=64)

    def serving(self, model: keras.Model, metadata: TokenMetadata) -> dict[str, Endpoint]:
        tokenizer = tokenizer_of(metadata)
        return {
            "serve": Endpoint(
                [strings("texts")],
                functools.partial(self._translate, model, tokenizer),
                TEXT_PROBES[1:],
                is_compared=False,
                resources=tokenizer.resources,
            ),
            "log_probability": Endpoint(
                [strings("texts"), strings("translations")],
                functools.partial(_log_probability, model, tokenizer),
                [(x, x[::-1]) for (x,) in TEXT_PROBES],
            ),
        }


def _encode_sources(sentences: Any, tokenizer: Tokenizer) -> tf.RaggedTensor:
    ids = tokenizer.encode(tf.convert_to_tensor(sentences, tf.string))
    return tf.concat([ids, tf.fill([ids.nrows(), 1], tokens.END)], axis=1)


def _encode_targets(sentences: Any, tokenizer: Tokenizer) -> tf.RaggedTensor:
    ids = _encode_sources(sentences, tokenizer)
    return tf.concat([tf.fill([ids.nrows(), 1], tokens.START), ids], axis=1)


def _log_probability(
    model: keras.Model, tokenizer: Tokenizer, call: Call, sources: Any, targets: Any
) -> Any:
    pair = {
        "source": padding.dense(_encode_sources(sources, tokenizer)),
        "target": padding.dense(_encode_targets(targets, tokenizer)),
    }
    return -tf.reduce_sum(call(model, pair, Translator.token_losses), axis=1)


def average_lagging(source_length: int, target_length: int, wait_k: int) -> float:
    """Return Average Lagging: how many source tokens the output trails an ideal translator by."""
    written = np.arange(max(target_length, 1))
    read = np.minimum((wait_k or source_length) + written, source_length)
    lags = read - written * source_length / len(written)
    return float(lags[: np.searchsorted(read, source_length) + 1].mean())
