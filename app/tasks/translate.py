"""Translates sentences, whole or while they are still coming in. It needs the nlp extra.
Data: DATA/{train,val}.<source> and .<target>, with lines that translate each other."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, final

import keras
import numpy as np
import tensorflow as tf

from hornwork import extras
from hornwork.data import aligned, padding, text_files, tokens
from hornwork.errors import UserError
from hornwork.flags.fields import flag, with_default
from hornwork.models.text.translator import Search, SmoothedLosses, Translator
from hornwork.outputs import Outputs
from hornwork.report import texts
from hornwork.report.sections import Section
from hornwork.serving import strings
from hornwork.tasks.base import LATER, Call, Endpoint, Facts
from hornwork.tasks.text_task import PROBES, Size, TextTask, Vocabulary
from hornwork.training import inference
from hornwork.training.orders import ByLength, Order

Pairs = list[list[str]]
Encoded = list[tuple[np.ndarray, np.ndarray]]


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Translate(Size, Vocabulary, TextTask):
    """An encoder and a decoder with one vocabulary."""

    source: str = flag(
        "", "How the names of the files to translate end, such as de.", also_for=LATER
    )
    target: str = flag("", "How the names of their translations end, such as en.", also_for=LATER)
    wait_k: int = flag(
        0, "Above 0, read this many tokens, and then write one for each one read.", at_least=0
    )
    label_smoothing: float = flag(0.1, "The target's share for all tokens.", at_least=0, below=1)
    max_length: int = flag(
        256, "A sentence of more tokens is refused.", at_least=1, at_most=2048, also_for=LATER
    )
    beams: int = flag(
        4,
        "Without --wait_k, the translations kept; 1 is greedy.",
        at_least=1,
        at_most=64,
        also_for=LATER,
    )
    length_penalty: float = flag(
        1.0,
        "Beams are ranked by log-probability over length to this power.",
        at_least=0,
        also_for=LATER,
    )
    tokens: str = with_default(Vocabulary, "tokens", "subwords")
    epochs: int = with_default(TextTask, "epochs", 15)

    head: ClassVar[str] = ""

    def find_parts(self, data: Path) -> tuple[Path | None, Path | None]:
        source, target = (x.lstrip(".").lower() for x in (self.source, self.target))
        if not (source and target) or source == target:
            raise UserError("Give the files' two endings, as in --source=de --target=en.")
        return text_files.find_parts(data, [f".{source}"])

    def read_file(self, path: Path) -> Pairs:
        if (target := path.with_suffix(f".{self.target.lstrip('.')}")) == path:
            raise UserError(f"{path} is the target side. Name the file of --source={self.source}.")
        return aligned.read_pairs(path, target, self.encoding)

    def read_training(self, seed: int) -> tuple[Encoded, Pairs, Facts]:
        for module in ("keras_nlp", "sacrebleu"):
            extras.require(module, "nlp", "translate")
        pairs, validation, facts = self.read_parts(seed)
        facts["tokenizer"] = self.learn_tokens([x for pair in pairs for x in pair], self.init_from)
        self._check_lengths([x for pair in pairs + validation for x in pair], facts)
        sides = _encode(*zip(*pairs, strict=True), facts=facts).values()
        return list(zip(*map(tokens.rows_of, sides), strict=True)), validation, facts

    def _check_lengths(self, sentences: Sequence[str], facts: Facts) -> list[int]:
        lengths = list(map(len, tokens.encode_all(tokens.tokenizer(facts["tokenizer"]), sentences)))
        if max(lengths) > self.max_length:
            raise UserError(
                f"The sentence that starts with {sentences[int(np.argmax(lengths))][:60]!r} has "
                f"{max(lengths):,} tokens, over --max_length={self.max_length}."
            )
        return lengths

    def build_model(self, facts: Facts) -> keras.Model:
        size, shape = (
            tokens.tokenizer(facts["tokenizer"]).size,
            (self.width, self.depth, self.heads),
        )
        return Translator(size, *shape, self.dropout, self.wait_k, name="translator")

    def trainer(self, model: keras.Model, batch_size: int) -> keras.Model:
        return SmoothedLosses(model, self.label_smoothing)

    def order(self, examples: Encoded) -> Order:
        return ByLength(np.array([max(map(len, pair)) for pair in examples]))

    def objective(self, facts: Facts) -> dict[str, Any]:
        return {"loss": keras.ops.multiply}

    def training_batch(
        self, examples: Encoded, indices: np.ndarray, rng: np.random.Generator, facts: Facts
    ) -> tuple:
        source, target = map(padding.pad, zip(*(examples[n] for n in indices), strict=True))
        return {"source": source, "target": target}, padding.mean_weights(
            target[:, 1:] != tokens.PAD
        )

    def _log_probability(
        self, call: Call, model: keras.Model, sides: Sequence, facts: Facts
    ) -> Any:
        pair = {name: padding.dense(x) for name, x in _encode(*sides, facts=facts).items()}
        return -tf.reduce_sum(call(model, pair, Translator.token_losses), axis=1)

    def _translate(
        self, call: Call, model: keras.Model, sources: Any, facts: Facts
    ) -> dict[str, Any]:
        search = Search(
            tokens.START, tokens.END, 1 if self.wait_k else self.beams, self.length_penalty
        )
        found = call(model, padding.dense(_encode(sources, facts=facts)["source"]), search)
        ids = tf.ragged.boolean_mask(found["tokens"], found["is_new"])
        text = tokens.tokenizer(facts["tokenizer"]).decode(ids)
        return {
            "text": text,
            "length": ids.row_lengths(),
            "log_probability": found["log_probability"],
        }

    def _records(
        self, model: keras.Model, sources: list[str], facts: Facts
    ) -> list[dict[str, Any]]:
        def answer(batch: list[tuple[str, int]]) -> Iterator[dict[str, Any]]:
            found = self._translate(inference.call, model, [x for x, _ in batch], facts)
            columns = (np.asarray(found[x]) for x in ("text", "length", "log_probability"))
            for (source, size), text, length, score in zip(batch, *columns, strict=True):
                yield {
                    **{"input": source, "text": text.decode(), "log_probability": float(score)},
                    "average_lagging": average_lagging(size, int(length), self.wait_k),
                }

        items = list(zip(sources, self._check_lengths(sources, facts), strict=True))
        return self.in_batches(items, lambda item: item[1], answer)

    def score(self, model: keras.Model, examples: Pairs, facts: Facts) -> dict[str, float]:
        def answer(batch: Pairs) -> np.ndarray:
            return self._log_probability(
                inference.call, model, list(zip(*batch, strict=True)), facts
            ).numpy()

        sources, targets = map(list, zip(*examples, strict=True))
        count = sum(self._check_lengths(targets, facts)) + len(targets)
        records = self._records(model, sources, facts)
        loss = (
            -np.sum(self.in_batches(examples, lambda x: len(x[1]), answer), dtype="float64") / count
        )
        bleu = extras.require("sacrebleu", "nlp", "BLEU").BLEU(force=True)
        return {
            "loss": float(loss),
            "perplexity": math.exp(min(loss, 700)),
            "bleu": bleu.corpus_score([x["text"] for x in records], [targets]).score,
            "average_lagging": float(np.mean([x["average_lagging"] for x in records])),
        }

    def illustrate(self, model: keras.Model, examples: Pairs, facts: Facts) -> list[Section]:
        pairs = examples[: texts.SHOWN]
        records = self._records(model, [source for source, _ in pairs], facts)
        rows = [[*pair, record["text"]] for pair, record in zip(pairs, records, strict=True)]
        header = ["source", "reference", "translation"]
        return [texts.examples("Translations", "The first validation sentences.", header, rows)]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], facts: Facts, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        def read(path: Path) -> list[str]:  # Blank lines stay, so that the output is aligned too.
            return text_files.read_text(path, self.encoding).rstrip().split("\n")

        return iter(self._records(model, self.texts_in(inputs, read), facts))

    def serving(self, model: keras.Model, facts: Facts) -> dict[str, Endpoint]:
        return {
            "serve": Endpoint(
                [strings("texts")],
                lambda call, sources: self._translate(call, model, sources, facts),
                PROBES[1:],
                is_compared=False,
                resources=tokens.tokenizer(facts["tokenizer"]).resources,
            ),
            "log_probability": Endpoint(
                [strings("texts"), strings("translations")],
                lambda call, *sides: self._log_probability(call, model, sides, facts),
                [(x, x[::-1]) for (x,) in PROBES],
            ),
        }


def _encode(*sides: Any, facts: Facts) -> dict[str, tf.RaggedTensor]:
    """The source with an end; and the target, if given, with a start too."""
    encoded = {}
    for name, side in zip(("source", "target"), sides, strict=False):
        ids = tokens.tokenizer(facts["tokenizer"]).encode(tf.convert_to_tensor(side, tf.string))
        start, end = (tf.fill([ids.nrows(), 1], x) for x in (tokens.START, tokens.END))
        encoded[name] = tf.concat([ids, end] if name == "source" else [start, ids, end], axis=1)
    return encoded


def average_lagging(source_length: int, target_length: int, wait_k: int) -> float:
    """The source tokens by which writing lags an even pace, until all are read."""
    written = np.arange(max(target_length, 1))
    read = np.minimum((wait_k or source_length) + written, source_length)
    lags = read - written * source_length / len(written)
    return float(lags[: np.searchsorted(read, source_length) + 1].mean())
