"""Finds the boxes of text in images. It needs the ocr extra.
Data: DATA/{train,val}/{images,labels}/<name>, or DATA/{images,labels}/<name> for a seeded split.
A label file has x1,y1,x2,y2,x3,y3,x4,y4,text on each line."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, final

import keras
import numpy as np
import tensorflow as tf

from hornwork import losses
from hornwork.data import images, splits, text_regions
from hornwork.data.augment import warp
from hornwork.data.icdar import LABELS, Quads, read_quads
from hornwork.data.pairs import Pair
from hornwork.data.reading import Store, read_inputs
from hornwork.data.text_regions import BAND_MASK, CLOSENESS, CORE, CORE_MASK, Found
from hornwork.errors import BadFile, UserError
from hornwork.flags.fields import flag, with_default
from hornwork.layers import DBHead
from hornwork.models.images.decoder import top_down
from hornwork.outputs import Outputs
from hornwork.report import boxes as pictures
from hornwork.report.sections import Section, spaced
from hornwork.tasks.base import LATER, Call, Endpoint, Facts, absolute
from hornwork.tasks.encoding import Encoding
from hornwork.tasks.image_task import IMAGES, ImageTask, probes
from hornwork.tasks.whole_images import WholeImages
from hornwork.training import inference

_SHOWN = 4
# The paper's range of the threshold map, and its weights for the three maps' losses.
_LOWEST_THRESHOLD, _HIGHEST_THRESHOLD = 0.3, 0.7
_CORE_WEIGHT, _THRESHOLD_WEIGHT = 5.0, 10.0


@dataclasses.dataclass(frozen=True)
class _Pages:
    labelled: Sequence[tuple[Pair, Quads]]
    store: Store[Pair]  # Gives the pixels and the target.

    def __len__(self) -> int:
        return len(self.labelled)

    @property
    def keys(self) -> list[str]:
        return [pair.key for pair, _ in self.labelled]

    def subset(self, is_kept: np.ndarray) -> "_Pages":
        return _Pages(list(itertools.compress(self.labelled, is_kept)), self.store)


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class DetectText(Encoding, WholeImages, ImageTask):
    """Differentiable Binarization, trained on square crops and scored on whole images."""

    image_size: int = with_default(ImageTask, "image_size", 128)
    batch_size: int = with_default(ImageTask, "batch_size", 8)
    decoder_width: int = flag(32, "The channels of the decoder's finest map.", at_least=1)
    shrink_ratio: float = flag(0.6, "The less, the thinner the core of a box.", above=0, at_most=1)
    loss: str = flag(
        "cross_entropy", "Of the balanced loss.", choices=("cross_entropy", "squared", "absolute")
    )
    negative_ratio: float = flag(3.0, "Hard negative pixels for each positive one.", above=0)
    core_threshold: float = flag(
        0.5, "The probability above which a pixel is of a core.", above=0, below=1, also_for=LATER
    )
    box_threshold: float = flag(
        0.7, "The least mean probability of a core.", at_least=0, below=1, also_for=LATER
    )

    head: ClassVar[str] = "text_maps"
    writes_files: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_size_divides()

    def _load(self, pairs: Sequence[Pair]) -> _Pages:
        quads = {pair: read_quads(pair.annotation, self.encoding) for pair in pairs}

        def read(pair: Pair) -> tuple[np.ndarray, np.ndarray]:
            pixels, own = images.decode(pair.image), quads[pair]
            height, width = pixels.shape[:2]
            is_beyond = (own.corners.min(1) >= (width, height)) | (own.corners.max(1) <= 0)
            for line in itertools.compress(own.lines, is_beyond.any(1)):
                raise BadFile(
                    f"The box in {pair.annotation}, line {line}, is outside {pair.image}, which "
                    f"is {width}×{height} upright."
                )
            return pixels, text_regions.draw_target(own, height, width, self.shrink_ratio)

        store = Store(read)
        return _Pages([(x, quads[x]) for x, _ in store.check(pairs, self.skip_bad_files)], store)

    def read_training(self, seed: int) -> tuple[_Pages, _Pages, Facts]:
        pairs, validation_pairs = LABELS.list_training(self.data)
        training = self._load(pairs)
        facts: Facts = {}
        if validation_pairs is None:
            training, validation, facts = splits.divide_share(training, self.validation_split, seed)
        else:
            validation = self._load(validation_pairs)
        if not any(training.store[pair][1][..., CORE].any() for pair, _ in training.labelled):
            raise UserError(
                f"No training box of {self.data} is readable and covers a pixel. Give the corners "
                "in pixels."
            )
        return training, validation, facts

    def read_validation(self, data: str, facts: Facts) -> _Pages:
        data, held_out = absolute(data or self.data), facts.get("held_out", ())
        return self._load(
            splits.to_score(*LABELS.list_splits(data), held_out, data, data == self.data)
        )

    def build_model(self, facts: Facts) -> keras.Model:
        pixels, pyramid = self.features(any_size=True)
        features, stride = top_down(pyramid, self.decoder_width, 1)
        maps = DBHead(max(self.decoder_width // 2, 1), stride, name=self.head)(features)
        return keras.Model(pixels, maps, name="text_detector")

    def objective(self, facts: Facts) -> dict[str, Any]:
        def loss(target: Any, maps: Any) -> Any:
            core, mask = target[..., CORE], target[..., CORE_MASK]
            options = self.loss, self.negative_ratio
            spread = _HIGHEST_THRESHOLD - _LOWEST_THRESHOLD
            thresholds = _LOWEST_THRESHOLD + spread * target[..., CLOSENESS]
            total = (
                _CORE_WEIGHT * losses.balanced_loss(core, maps[..., 0], *options, mask)
                + _THRESHOLD_WEIGHT
                * losses.masked_l1(thresholds, maps[..., 1], target[..., BAND_MASK])
                + losses.masked_dice(core, maps[..., 2], mask)
            )
            return keras.ops.reshape(total, (1,))  # A scalar would skip the scaling for replicas.

        return {"loss": loss}

    def training_batch(
        self, examples: _Pages, indices: np.ndarray, rng: np.random.Generator, facts: Facts
    ) -> tuple:
        arrays = examples.store.many(examples.labelled[row][0] for row in indices)
        side, crops, targets = self.image_size, [], []
        maps = self.draw_crops([x.shape for x, _ in arrays], side, rng)
        for affine, (pixels, target) in zip(maps, arrays, strict=True):
            crops.append(warp(pixels[None], affine, side))
            targets.append(warp(target[None], affine, side, 0, "NEAREST"))
        return self.jitter(np.concatenate(crops), rng), np.concatenate(targets) / np.float32(255)

    def _run(self, model: keras.Model, call: Call, pixels: Any) -> Any:
        def logits(x: Any) -> Any:
            chances = call(model, x)[..., :1]
            return tf.math.log(tf.concat([1 - chances, chances], axis=-1))

        return self.probabilities(logits, self.largest_stride, 2, pixels)[..., 1]

    def _find(self, model: keras.Model, pixels: np.ndarray) -> tuple[np.ndarray, Found]:
        chances = self._run(model, inference.call, pixels[None])[0].numpy()
        options = self.core_threshold, self.box_threshold, self.shrink_ratio
        return chances, text_regions.find_boxes(chances, *options)

    def score(self, model: keras.Model, examples: _Pages, facts: Facts) -> dict[str, float]:
        hits = guesses = boxes = 0
        for pair, quads in examples.labelled:
            found = self._find(model, examples.store[pair][0])[1]
            is_right, counts = text_regions.match(found, quads)
            hits, guesses = hits + int(is_right.sum()), guesses + int(counts.sum())
            boxes += int((~quads.is_ignored).sum())
        return {
            "f1": 2 * hits / max(guesses + boxes, 1),
            "precision": hits / max(guesses, 1),
            "recall": hits / max(boxes, 1),
        }

    def illustrate(self, model: keras.Model, examples: _Pages, facts: Facts) -> list[Section]:
        shown = []
        for row in spaced(len(examples), _SHOWN):
            pair, quads = examples.labelled[row]
            chances, found = self._find(model, pixels := examples.store[pair][0])
            is_right, counts = text_regions.match(found, quads)
            labels = {pictures.LABELLED: ~quads.is_ignored, pictures.IGNORED: quads.is_ignored}
            verdicts = {
                pictures.RIGHT: is_right,
                pictures.WRONG: counts & ~is_right,
                pictures.IGNORED: ~counts,
            }
            left, right = (
                pictures.outlined(pixels, {color: corners[x] for color, x in kinds.items()})
                for corners, kinds in [(quads.corners, labels), (found.corners, verdicts)]
            )
            shown.append((pair.image.name, left, chances, right))
        return [pictures.comparisons(shown)]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], facts: Facts, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        for entry, pixels in read_inputs(inputs, self.skip_bad_files):
            found = self._find(model, pixels)[1]
            picture = pictures.outlined(pixels, {pictures.RIGHT: found.corners})
            yield {
                "input": entry.name,
                "boxes": [
                    {"corners": corners.astype(float).round(1).tolist(), "score": float(score)}
                    for corners, score in zip(*found, strict=True)
                ],
                "overlay": files.save_image(Path(entry.name).stem, "boxes", picture),
            }

    def serving(self, model: keras.Model, facts: Facts) -> dict[str, Endpoint]:
        return {
            "serve": Endpoint(
                [IMAGES], functools.partial(self._run, model), probes(self.image_size)
            )
        }
