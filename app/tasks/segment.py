"""Gives each pixel a class.
Data: DATA/{train,val}/{images,masks}/<name>, or DATA/{images,masks}/<name> for a seeded split.
DATA/classes.txt may name the classes, one on a line."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self, final

import keras
import numpy as np

from hornwork import serving
from hornwork.console import say
from hornwork.data import folders, mask_classes, splits
from hornwork.data.augment import warp
from hornwork.data.mask_classes import IGNORED
from hornwork.data.masks import MASKS, MaskSet
from hornwork.data.pairs import Pair
from hornwork.data.reading import read_inputs
from hornwork.errors import UserError
from hornwork.flags.fields import FlagError, flag, with_default
from hornwork.models.images.decoder import decode
from hornwork.outputs import Outputs
from hornwork.report import masks as pictures
from hornwork.report.sections import Section, spaced
from hornwork.tasks.base import Call, Endpoint, Facts, Portable, absolute
from hornwork.tasks.image_task import IMAGES, ImageTask, probes
from hornwork.tasks.pixel_loss import PixelLoss
from hornwork.tasks.pixel_tally import PixelTally
from hornwork.tasks.whole_images import WholeImages
from hornwork.training import inference

_SHOWN = 6


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Segment(PixelLoss, WholeImages, ImageTask):
    """A backbone and a decoder, trained on square crops and scored on whole images."""

    image_size: int = with_default(ImageTask, "image_size", 128)
    batch_size: int = with_default(ImageTask, "batch_size", 8)
    decoder_width: int = flag(32, "The channels of the decoder's finest map.", at_least=1)
    ignore_class: int = flag(255, "The id of the pixels that have no label.")
    num_classes: int = flag(
        0, "Without classes.txt or --colors; 0 goes by the training masks.", at_least=0, at_most=255
    )
    colors: str = flag(
        "", "A name,r,g,b table, to read masks by colour. Row 1 is id 0.", also_for=("resume",)
    )
    input_size: tuple[int, ...] = flag(
        (),
        "The height and width that ONNX and LiteRT take; by default --image_size.",
        at_least=1,
        at_most=8192,
        also_for=("export", "resume"),
    )

    head: ClassVar[str] = "pixel_logits"
    writes_files: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_size_divides()
        if len(self.input_size) not in (0, 2):
            raise FlagError("--input_size must be a height and a width, as in 180,240.")

    def resolved(self) -> Self:
        return dataclasses.replace(super().resolved(), colors=self.colors and absolute(self.colors))

    def read_training(self, seed: int) -> tuple[MaskSet, MaskSet, Facts]:
        pairs, validation_pairs = MASKS.list_training(self.data)
        facts = self._stated_classes()
        training = self._load(pairs, facts)
        facts = facts or self._classes_of(training)
        if validation_pairs is None:
            training, validation, split = splits.divide_share(training, self.validation_split, seed)
            facts |= split
        else:
            validation = self._load(validation_pairs, facts)
        names = facts["class_names"]
        facts["class_pixels"] = _labelled_pixels(training)[: len(names)].tolist()
        _labelled_pixels(validation)
        if np.count_nonzero(facts["class_pixels"]) < 2:
            raise UserError(f"The training masks of {self.data} hold one class; it needs two.")
        say(f"Found {len(names):,} classes: {', '.join(names[:5])}{', …' if names[5:] else '.'}")
        for place in np.flatnonzero(np.equal(facts["class_pixels"], 0)):
            if place != self.ignore_class:
                say(f"Warning: no training mask holds class {place}, {names[place]}.")
        return training, validation, facts

    def _stated_classes(self) -> Facts:
        listings = [x for x in folders.children(Path(self.data)) if x.name.lower() == "classes.txt"]
        facts: Facts = {}
        if self.colors:
            names, facts["colors"] = mask_classes.read_colors(Path(self.colors))
        elif listings:
            names = mask_classes.read_names(listings[0])
        elif self.num_classes:
            return {"class_names": list(map(str, range(self.num_classes)))}
        else:
            return {}
        if 0 <= self.ignore_class < len(names):
            say(f"Ignoring class {self.ignore_class}, {names[self.ignore_class]}.")
        names = names[:-1] if self.ignore_class == len(names) - 1 else names
        if self.num_classes not in (0, len(names)):
            raise UserError(
                f"--num_classes={self.num_classes}, but {len(names)} classes are named."
            )
        return {"class_names": names, **facts}

    def _classes_of(self, examples: MaskSet) -> Facts:
        """A gap in the ids is more often a stray value than a class."""
        ids = np.flatnonzero(examples.pixels_by_id()[:IGNORED])
        if len(ids) < 2:
            raise UserError(
                f"The masks of {self.data} hold fewer than two ids besides --ignore_class="
                f"{self.ignore_class}. For masks in black and white, give --colors."
            )
        for gap in sorted(set(range(1, ids[-1])) - {*ids, self.ignore_class}):
            stray = ids[ids > gap][0]
            pair = next(
                x for x, own in zip(examples.pairs, examples.ids, strict=True) if stray in own
            )
            raise UserError(
                f"The mask {pair.annotation} holds {stray}, but no mask holds {gap}. If that is "
                "right, give --num_classes."
            )
        return {"class_names": list(map(str, range(ids[-1] + 1)))}

    def _load(self, pairs: Sequence[Pair], facts: Facts) -> MaskSet:
        to_ids = functools.partial(
            mask_classes.to_ids,
            classes=len(facts["class_names"]) if facts else IGNORED,
            ignore_class=self.ignore_class,
            colors=facts.get("colors"),
        )
        return MaskSet.load(pairs, to_ids, self.skip_bad_files)

    def read_validation(self, data: str, facts: Facts) -> MaskSet:
        data, held_out = absolute(data or self.data), facts.get("held_out", ())
        pairs = splits.to_score(*MASKS.list_splits(data), held_out, data, data == self.data)
        examples = self._load(pairs, facts)
        _labelled_pixels(examples)
        return examples

    def build_model(self, facts: Facts) -> keras.Model:
        pixels, pyramid = self.features(any_size=True)
        logits = decode(pyramid, self.decoder_width, len(facts["class_names"]), 1, name=self.head)
        return keras.Model(pixels, logits, name="segmenter")

    def objective(self, facts: Facts) -> dict[str, Any]:
        return {
            "loss": self.build_loss(facts["class_pixels"], self.batch_size * self.image_size**2)
        }

    def training_batch(
        self, examples: MaskSet, indices: np.ndarray, rng: np.random.Generator, facts: Facts
    ) -> tuple:
        side, crops, labels = self.image_size, [], []
        maps = self.draw_crops([examples.shapes[row] for row in indices], side, rng)
        for affine, (pixels, mask) in zip(maps, examples.arrays(indices), strict=True):
            crops.append(warp(pixels[None], affine, side))
            labels.append(warp(mask[None, ..., None], affine, side, IGNORED, "NEAREST"))
        return self.jitter(np.concatenate(crops), rng), np.concatenate(labels)[..., 0].astype(
            "int32"
        )

    def _run(self, model: keras.Model, call: Call, pixels: Any) -> Any:
        network = functools.partial(call, model)
        return self.probabilities(network, self.largest_stride, model.output.shape[-1], pixels)

    def _tally(self, model: keras.Model, examples: MaskSet, facts: Facts) -> PixelTally:
        tally = PixelTally(facts["class_names"], self.ignore_class)
        by_shape = sorted(range(len(examples)), key=examples.shapes.__getitem__)
        for (height, width), group in itertools.groupby(by_shape, examples.shapes.__getitem__):
            rows = np.array(list(group))
            at_once = max(self.batch_size * self.image_size**2 // (height * width), 1)
            for part in inference.batch_rows(len(rows), at_once):
                pixels, labels = map(np.stack, zip(*examples.arrays(rows[part]), strict=True))
                tally.add(labels, self._run(model, inference.call, pixels).numpy())
        return tally

    def score(self, model: keras.Model, examples: MaskSet, facts: Facts) -> dict[str, float]:
        return self._tally(model, examples, facts).scores()

    def _mask(self, model: keras.Model, pixels: np.ndarray) -> np.ndarray:
        return self._run(model, inference.call, pixels[None])[0].numpy().argmax(-1).astype(np.uint8)

    def illustrate(self, model: keras.Model, examples: MaskSet, facts: Facts) -> list[Section]:
        rows = spaced(len(examples), _SHOWN)
        shown = [
            (examples.pairs[row].image, pixels, mask, self._mask(model, pixels))
            for row, (pixels, mask) in zip(rows, examples.arrays(rows), strict=True)
        ]
        palette, by_class = pictures.palette(facts), self._tally(model, examples, facts).by_class()
        return [
            pictures.class_table(facts["class_names"], palette, by_class),
            pictures.comparisons(shown, palette),
        ]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], facts: Facts, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        palette = pictures.palette(facts)
        for entry, pixels in read_inputs(inputs, self.skip_bad_files):
            mask, stem = self._mask(model, pixels), Path(entry.name).stem
            shares = zip(facts["class_names"], np.bincount(mask.ravel()) / mask.size, strict=False)
            yield {
                "input": entry.name,
                "mask": files.save_image(stem, "mask", pictures.colored(mask, palette)),
                "overlay": files.save_image(
                    stem, "overlay", pictures.overlay(pixels, mask, palette)
                ),
                "shares": {name: float(share) for name, share in shares if share},
            }

    def serving(self, model: keras.Model, facts: Facts) -> dict[str, Endpoint]:
        return {
            "serve": Endpoint(
                [IMAGES], functools.partial(self._run, model), probes(self.image_size)
            ),
            "class_names": serving.names(facts["class_names"]),
        }

    def portable(self, model: keras.Model, facts: Facts) -> Portable:
        height, width = self.input_size or self.square
        return Portable((height, width), "probabilities", functools.partial(self._run, model))


def _labelled_pixels(examples: MaskSet) -> np.ndarray:
    if not (pixels := examples.pixels_by_id()[:IGNORED]).any():
        raise UserError(
            f"Every pixel is ignored in {examples.pairs[0].annotation} and the masks with it."
        )
    return pixels
