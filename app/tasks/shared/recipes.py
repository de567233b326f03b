"""The defaults that suit the data. `python -m benchmarks.defaults` compares them with baselines."""

import math
import re
import statistics
from collections.abc import Callable, Collection, Mapping, Sequence, Sized
from typing import Any

from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from hornwork.core import extras
from hornwork.core.console import logger, silenced
from hornwork.core.errors import UserError
from hornwork.core.paths import BUILT_IN
from hornwork.core.run_directory import Run
from hornwork.flags.fields import pick, sides, values_of
from hornwork.networks.table_network import TableNetwork
from hornwork.tasks import stored
from hornwork.tasks.base import Defaults, Task

RESNET = "hf://timm/resnet18.a1_in1k"
DINOV2 = "hf://facebook/dinov2-small"
ENGLISH = "hf://distilbert/distilbert-base-uncased"
MULTILINGUAL = "hf://distilbert/distilbert-base-multilingual-cased"
# Giving any of these flags asks for a network of one's own choice.
_IMAGE_NETWORK = {
    *("backbone", "width", "blocks", "expansions", "widths", "kernel_sizes", "stem_stride"),
    *("stages", "non_local_after", "skip_alpha", "sparse_updates"),
}
_TEXT_NETWORK = {
    *("encoder", "width", "depth", "heads", "tokens", "vocabulary_size", "pinyin", "teacher"),
}
_OFFLINE_REMEDY = "Connect to huggingface.co, or set HF_HOME to a cache that has the model."
_SMALLEST_SIDE = 64  # A pretrained network sees too little of a smaller image.
_ENCODER_LENGTH = 512
# English prose is about half stop words. Other languages have up to a sixth of the same spellings.
_ENGLISH_STOP_WORDS = 0.25
_LONGEST_WORD = 25
_WIDE_TABLE = 100
# Fitting the trees takes time in proportion to rows × features × classes.
_TREE_CELLS, _TREE_CLASSES = 2_000_000, 20


def _clipped(value: float, low: int, high: int) -> int:
    return min(max(math.ceil(value), low), high)


def _batch_size(count: int, smallest: int, largest: int, steps: int) -> int:
    """Return a power of 2 that gives an epoch about `steps` steps."""
    return _clipped(2 ** round(math.log2(count / steps)), smallest, largest)


def _source(task: Task) -> dict[str, Any]:
    return values_of(stored.read(Run(task.init_from)).task)


def _has_weights(flag: str, preset: str) -> bool:
    try:
        extras.download_preset(flag, preset)
    except UserError as error:
        remedy = "" if "pip install" in str(error) else f" {_OFFLINE_REMEDY}"
        logger.warning(
            f"Training from scratch, which needs far more data than fine-tuning. {error}{remedy}"
        )
        return False
    return True


def for_images(
    task: Any, given: Collection[str], flags: Mapping[str, Any], by_count: Callable[[int], dict]
) -> Defaults:
    """Return the fine-tuning recipe `flags`, unless the user has chosen another network."""
    if _IMAGE_NETWORK.intersection(given) or task.data.startswith(BUILT_IN):
        return Defaults()
    if min(sides(task.image_size)) < _SMALLEST_SIDE:
        return Defaults()
    if task.init_from and _source(task).get("backbone") != flags["backbone"]:
        return Defaults()
    if not _has_weights("--backbone", flags["backbone"]):
        return Defaults()
    return Defaults(flags, lambda examples: by_count(len(examples)))


def for_image_classes(
    task: Task, given: Collection[str], smallest_batch: int, **flags: Any
) -> Defaults:
    def by_count(count: int) -> dict[str, Any]:
        batch_size = _batch_size(count, smallest_batch, 128, steps=300)
        return {"epochs": _clipped(1600 / count, 3, 6), "batch_size": batch_size}

    shared = {"pooling": "transfer", "head_first": True, "freeze_stages": 2, "learning_rate": 5e-4}
    return for_images(task, given, {**flags, **shared, "patience": 3}, by_count)


def in_ten_epochs(examples_per_epoch: int) -> Callable[[int], dict[str, Any]]:
    """Return a schedule in which a small data set is repeated within each epoch."""
    return lambda count: {"epochs": 10, "repeats": max(round(examples_per_epoch / count), 1)}


def for_texts(
    task: Any,
    given: Collection[str],
    read_texts: Callable[[], Sequence[str]],
    examples_seen: int,
    **flags: Any,
) -> Defaults:
    """Return a recipe that fine-tunes DistilBERT, unless the user has chosen another network."""

    def by_size(examples: Sized) -> dict[str, Any]:
        epochs = _clipped(examples_seen / len(examples), 2, 10)
        return {"epochs": epochs, "batch_size": _batch_size(len(examples), 16, 64, steps=1000)}

    if _TEXT_NETWORK.intersection(given) or task.max_length > _ENCODER_LENGTH:
        return Defaults()
    if task.init_from:
        encoder = _source(task).get("encoder")
    else:
        with silenced():
            encoder = encoder_for(read_texts())
    if encoder not in (ENGLISH, MULTILINGUAL) or not _has_weights("--encoder", encoder):
        return Defaults()
    shared = {"encoder": encoder, "schedule": "linear", "weight_decay": 0.01, "patience": 3}
    return Defaults({**shared, **flags}, by_size)


def encoder_for(texts: Sequence[str]) -> str | None:
    """Return the encoder for the texts' language, or None for sequences such as DNA."""
    words = re.findall(r"[^\W\d_]+", " ".join(texts[:: len(texts) // 2000 + 1]).lower())
    if not words or statistics.median(len(x) * x.isascii() for x in words) > _LONGEST_WORD:
        return None
    is_english = statistics.mean(x in ENGLISH_STOP_WORDS for x in words) > _ENGLISH_STOP_WORDS
    return ENGLISH if is_english else MULTILINGUAL


def for_tables(task: Any, given: Collection[str], has_classes: bool = False) -> Defaults:
    """Return a schedule and an ensemble that suit the table's size."""
    source = pick(TableNetwork, _source(task)) if task.init_from else {}
    inherited = {x: source[x] for x in source.keys() - {"smiles_column", "column_groups", "trees"}}

    def schedule(count: int) -> dict[str, Any]:
        batch_size = _batch_size(count, 64, 1024, steps=64)
        if "epochs" in given:
            return {"batch_size": batch_size, "monitor": "loss"}
        epochs = {"epochs": 20, "repeats": _clipped(100_000 / count, 1, 4), "patience": 10}
        return {"batch_size": batch_size, "monitor": "loss", **epochs}

    def network(examples: Any) -> dict[str, Any]:
        count, columns = len(examples), examples.columns
        outputs = len(set(examples.targets)) if has_classes else 1
        is_quick = (
            count * len(columns.sources) * outputs <= _TREE_CELLS and outputs <= _TREE_CLASSES
        )
        has_trend = task.time_column or columns.dates  # Trees cannot extrapolate one.
        return {
            "ensemble": 3,
            "trees": 200 if is_quick and not has_trend else 0,
            # A small table cannot afford fine detail, and a wide one so many weights.
            "number_frequency": round(min(max(count / 8000, 0.2), 2), 2),
            **({"number_embedding": 0} if len(columns.numbers) > _WIDE_TABLE else {}),
        }

    def by_size(examples: Any) -> dict[str, Any]:
        if task.smiles_column:  # Graph convolutions are slow to learn, and costly to repeat.
            slower = {"batch_size": 32, "learning_rate": 0.002, "weight_decay": 0.05}
            return {**schedule(len(examples)), **slower}
        return {**schedule(len(examples)), **({} if source else network(examples))}

    return Defaults(inherited, by_size)
