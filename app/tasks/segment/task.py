"""A backbone and a decoder, trained on square crops and scored on whole images."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, final

import keras
import numpy as np
import tensorflow as tf

from hornwork.core.console import logger, progress
from hornwork.core.errors import UserError
from hornwork.core.outputs import Outputs
from hornwork.core.paths import absolute
from hornwork.data import labels, splits
from hornwork.data.images import layouts
from hornwork.data.images.annotated import Pair
from hornwork.data.images.augment import Augmentation, random_crops
from hornwork.data.reading import without_bad_files
from hornwork.data.split_readers import FileReader
from hornwork.flags.fields import RESUME, FlagError, Size, flag, sides, with_default
from hornwork.models.images.decoder import decode, with_details
from hornwork.networks import backbone, fine_tuning
from hornwork.networks.backbone import Backbone
from hornwork.networks.fine_tuning import FineTuning
from hornwork.report.sections import Section, spaced
from hornwork.tasks.base import WHOLE, Call, Endpoint, Evaluation, ExportSpec, Task, TrainingSetup
from hornwork.tasks.options.folders import FolderTask
from hornwork.tasks.options.images import ImageTask, WholeImages
from hornwork.tasks.segment import class_names, forms, head, masks, pictures
from hornwork.tasks.segment.class_ids import IGNORED
from hornwork.tasks.segment.class_names import Classes
from hornwork.tasks.segment.loss import class_weights, pixel_loss
from hornwork.tasks.segment.masks import MaskSet
from hornwork.tasks.segment.scores import PixelTally
from hornwork.tasks.shared import endpoints, whole_images
from hornwork.tasks.shared.labelled_images import advise_fine_tuning
from hornwork.training import inference

_SHOWN = 4


class Metadata(Classes, splits.HeldOut):
    class_pixels: list[int]  # In the training masks.


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Segment(WholeImages, Augmentation, FineTuning, ImageTask, FolderTask):
    """Gives each pixel a class."""

    image_size: Size = with_default(Backbone, "image_size", 128)
    batch_size: int = with_default(Task, "batch_size", 8)
    decoder_width: int = flag(32, "The channels of the decoder's finest map.", at_least=1)
    decoder_stride: int = flag(
        0,
        "Above 0, the stride of the decoder's finest map. Maps that the backbone lacks are made "
        "from the pixels. 2 suits thin things.",
        at_least=0,
    )
    patch_stride: int = flag(
        0,
        "Above 0, enlarge a vision transformer's images so that this many pixels make a patch. "
        "The decoder then reads its last map alone.",
        at_least=0,
    )
    head_epochs: int = flag(10, "The decoder's passes over its crops in --head_first.", at_least=1)
    ignore_class: int = flag(255, "The id of the pixels that have no label.")
    num_classes: int = flag(
        0, "The number of classes. 0 goes by their names, or by the masks.", at_least=0, at_most=255
    )
    colors: str = flag(
        "", "A name,r,g,b table, to read masks by colour.", also_for=RESUME, is_path=True
    )
    loss: str = flag(
        "ohem",
        "The loss. ohem keeps hard pixels. To plain cross-entropy, edge_ohem adds those near "
        "edges, and lovasz a stand-in for the mean IoU.",
        choices=("ohem", "cross_entropy", "edge_ohem", "lovasz"),
    )
    ohem_threshold: float = flag(
        0.7, "OHEM keeps the pixels whose label is less likely than this.", at_least=0, at_most=1
    )
    ohem_kept: float = flag(
        0.1, "OHEM keeps at least this share of a batch's pixels.", at_least=0, at_most=1
    )
    edge_width: int = flag(2, "How many pixels an edge reaches in edge_ohem.", at_least=1)
    balance_classes: float = flag(
        0.0, "Weigh a class by its share of the pixels to minus this power.", at_least=0, at_most=1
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
        for name in ("decoder_stride", "patch_stride"):
            if getattr(self, name) not in (0, 1, 2, 4, 8, 16):
                raise FlagError(f"--{name} must be 0, 1, 2, 4, 8 or 16, not {getattr(self, name)}.")
        backbone.check_stride_divides(self.image_size, self._stride)
        if len(self.input_size) not in (0, 2):
            raise FlagError("--input_size must be a height and a width, as in 180,240.")

    @property
    def _stride(self) -> int:
        return self.patch_stride or backbone.largest_stride(self)

    @property
    def _batch_pixels(self) -> int:
        return self.batch_size * math.prod(sides(self.image_size))

    def _load(self, pairs: Sequence[Pair], classes: Classes | None) -> MaskSet:
        examples = masks.load(
            pairs, classes, self.ignore_class, self.skip_bad_files, self.white_level
        )
        return examples.checked(self.check_files)

    def read_training(
        self, seed: int, stored: Metadata | None = None
    ) -> tuple[MaskSet, MaskSet, Metadata]:
        form, classes = forms.find(self.data), None
        logger.info(f"Reading {self.data} as {form.name}.")

        def load(pairs: Sequence[Pair]) -> MaskSet:
            nonlocal classes  # The training pairs come first, and give them.
            if classes is None:
                listed = (
                    class_names.read_colors(Path(self.colors))
                    if self.colors
                    else form.classes(pairs)
                )
                classes = masks.stated_classes(listed, pairs, self.num_classes, self.ignore_class)
            loaded = self._load(pairs, classes)
            classes = classes or masks.classes_in(
                loaded, self.data, self.ignore_class, form.may_skip_ids
            )
            return loaded

        training, validation, held_out = FileReader(self, form.layout, load).training(seed, stored)
        assert classes is not None
        names = classes["class_names"]
        pixels = masks.pixels_by_id(masks.check_labelled(training))[: len(names)]
        masks.check_labelled(validation)
        if np.count_nonzero(pixels) < 2:
            raise UserError(f"The training masks of {self.data} hold one class; it needs two.")
        labels.announce(names)
        advise_fine_tuning(self, training)
        for index in np.flatnonzero(pixels == 0):
            if index != self.ignore_class:
                logger.warning(f"No training mask holds class {index}, {names[index]}.")
        # A mask that has become unreadable since must not change a resumed run's class weights.
        class_pixels = stored["class_pixels"] if stored else pixels.tolist()
        return training, validation, {**classes, **held_out, "class_pixels": class_pixels}

    def read_validation(self, data: str, metadata: Metadata) -> MaskSet:
        layout = forms.find(absolute(data or self.data)).layout
        pairs = splits.files_to_score(layout, data, self.data, metadata)
        return masks.check_labelled(self._load(pairs, metadata))

    def build_model(self, metadata: Metadata) -> keras.Model:
        pixels, pyramid = backbone.features(self, any_size=True, patch_stride=self.patch_stride)
        if self.decoder_stride:
            pyramid = with_details(pyramid, pixels, self.decoder_stride, self.decoder_width)
        logits = decode(
            pyramid, self.decoder_width, len(metadata["class_names"]), 1, name=self.head
        )
        return keras.Model(pixels, logits, name="segmenter")

    def training_setup(self, model: keras.Model, examples: MaskSet, metadata: Any) -> TrainingSetup:
        def fit_head(seed: int) -> None:
            head.fit(self, model, examples, metadata, seed, self.head_epochs)

        return TrainingSetup(
            lr_multipliers=fine_tuning.lr_multipliers(self, model),
            initialize=fit_head if self.head_first else None,
        )

    def objective(self, metadata: Metadata) -> dict[str, Any]:
        power = self.balance_classes
        weights = class_weights(metadata["class_pixels"], power) if power else None
        mining = self.ohem_threshold, self.ohem_kept, self.edge_width
        return {"loss": pixel_loss(self.loss, *mining, weights, self._batch_pixels)}

    def training_batch(
        self,
        examples: MaskSet,
        indices: np.ndarray,
        rng: np.random.Generator,
        metadata: Metadata,
        part: slice = WHOLE,
    ) -> tuple:
        pairs = map(examples.at, indices[part])
        crops, ids = random_crops(self, pairs, len(indices), part, self.image_size, IGNORED, rng)
        return crops, ids[..., 0].astype("int32")

    def _run(self, model: keras.Model, call: Call, pixels: Any) -> Any:
        network, classes = functools.partial(call, model), model.output.shape[-1]
        return whole_images.probabilities(self, network, self._stride, classes, pixels)

    def _in_parts(
        self, model: keras.Model, pixels: np.ndarray
    ) -> Iterator[tuple[tuple, np.ndarray]]:
        run = functools.partial(self._run, model, inference.call)
        return whole_images.in_parts(run, pixels, model.output.shape[-1])

    def _tally(
        self, model: keras.Model, examples: MaskSet, names: list[str]
    ) -> tuple[PixelTally, np.ndarray]:
        """With the share of each image that is wrong."""

        def wrong_shares(rows: np.ndarray, count: int) -> np.ndarray:
            """Tally the first `count` of these rows."""
            # A bad file's stand-in may have another shape. That pass is made again anyway.
            arrays = examples.arrays(rows)
            arrays = [x if x[1].shape == arrays[0][1].shape else arrays[0] for x in arrays]
            pixels, ids = map(np.stack, zip(*arrays, strict=True))
            wrong = sum(
                tally.add(ids[region][:count], probabilities[:count])
                for region, probabilities in self._in_parts(model, pixels)
            )
            return wrong / np.maximum((ids[:count] != IGNORED).sum(axis=(1, 2)), 1)

        tally, bar = PixelTally(names, self.ignore_class), progress("Scoring", len(examples))
        errors = np.zeros(len(examples))
        shapes = np.array([summary.shape for summary in examples.summaries])
        for shape in np.unique(shapes, axis=0):
            alike = np.flatnonzero((shapes == shape).all(axis=1))
            at_once = min(max(self._batch_pixels // shape.prod(), 1), len(alike))
            for some in inference.batch_rows(len(alike), at_once):
                # Repeats fill the last batch, so that one shape is compiled.
                errors[alike[some]] = wrong_shares(np.resize(alike[some], at_once), len(some))
                bar.update(len(some))
        return tally, errors

    @without_bad_files
    def score(self, model: keras.Model, examples: MaskSet, metadata: Metadata) -> Evaluation:
        tally, errors = self._tally(model, examples, metadata["class_names"])
        sections = functools.partial(
            self._report_sections, model, examples, metadata, tally, errors
        )
        return Evaluation(tally.scores(), sections)

    def _mask(self, model: keras.Model, pixels: np.ndarray) -> np.ndarray:
        mask = np.empty((1, *pixels.shape[:2]), np.uint8)
        for region, probabilities in self._in_parts(model, pixels[None]):
            mask[region] = probabilities.argmax(-1)
        return mask[0]

    def _report_sections(
        self,
        model: keras.Model,
        examples: MaskSet,
        metadata: Metadata,
        tally: PixelTally,
        errors: np.ndarray,
    ) -> list[Section]:
        names, palette = metadata["class_names"], pictures.palette(metadata.get("colors"))

        def compared(title: str, note: str, rows: np.ndarray) -> Section:
            shown = [
                (examples.items[row].image, errors[row], pixels, mask, self._mask(model, pixels))
                for row, (pixels, mask) in zip(rows, examples.arrays(rows), strict=True)
            ]
            return pictures.comparisons(title, note, shown, palette)

        worst, even = np.argsort(-errors, kind="stable")[:_SHOWN], spaced(len(examples), _SHOWN)
        return [
            pictures.class_table(names, palette, tally.by_class()),
            compared("Worst images", "By the share of their labelled pixels that is wrong.", worst),
            compared("Masks", "Evenly spaced through the validation images.", even),
        ]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], metadata: Metadata, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        palette = pictures.palette(metadata.get("colors"))
        for entry, pixels in layouts.read_inputs(inputs, self.skip_bad_files, self.white_level):
            mask, stem = self._mask(model, pixels), Path(entry.name).stem
            shares = zip(
                metadata["class_names"], np.bincount(mask.ravel()) / mask.size, strict=False
            )
            overlay = pictures.overlay(pixels, mask, palette)
            yield {
                "input": entry.name,
                "mask": files.save_image(stem, "mask", pictures.colored(mask, palette)),
                "overlay": files.save_image(stem, "overlay", overlay),
                "shares": {name: float(share) for name, share in shares if share},
            }

    def serving(self, model: keras.Model, metadata: Metadata) -> dict[str, Endpoint]:
        def ids(probabilities: Any) -> Any:
            return tf.cast(tf.argmax(probabilities, axis=-1), tf.uint8)[..., None]

        return {
            "serve": endpoints.on_images(functools.partial(self._run, model), self.image_size),
            **endpoints.one_by_one(tf.float32, self.white_level),
            "serve_png": endpoints.as_png(self.white_level, ids),
            "class_names": endpoints.names(metadata["class_names"]),
        }

    def export_spec(self, model: keras.Model, metadata: Metadata) -> ExportSpec:
        height, width = self.input_size or sides(self.image_size)
        return ExportSpec((height, width), "probabilities", functools.partial(self._run, model))
