"""A backbone and a decoder, trained on square crops and scored on whole images."""

import dataclasses
import functools
import math
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, final

import keras
import numpy as np
import tensorflow as tf

from hornwork.core.console import logger, progress
from hornwork.core.errors import UserError
from hornwork.core.outputs import Outputs
from hornwork.data import labels, splits
from hornwork.data.formats import class_lists, detection
from hornwork.data.formats.mask_values import IGNORED
from hornwork.data.formats.record import Classes, LabeledImage
from hornwork.data.images import layouts
from hornwork.data.images.augment import Augmentation, random_crops
from hornwork.data.reading import without_bad_files
from hornwork.data.split_readers import FileReader
from hornwork.flags.fields import RESUME, FlagError, Size, flag, sides, with_default
from hornwork.models.images.decoder import add_fine_levels, decode
from hornwork.networks import backbone, fine_tuning
from hornwork.networks.backbone import Backbone
from hornwork.networks.fine_tuning import FineTuning
from hornwork.report import previews
from hornwork.report.sections import Section, spaced
from hornwork.tasks.base import (
    WHOLE,
    Call,
    Defaults,
    Endpoint,
    Evaluation,
    ExportSpec,
    Service,
    Task,
    TrainingSetup,
)
from hornwork.tasks.options.folders import FolderTask
from hornwork.tasks.options.images import ImageTask, InferenceOptions
from hornwork.tasks.segment import head, mask_classes, masks, pictures
from hornwork.tasks.segment.loss import class_weights, pixel_loss
from hornwork.tasks.segment.masks import MaskSet
from hornwork.tasks.segment.scores import TOTALS, PixelTally, by_image
from hornwork.tasks.shared import endpoints, recipes, services, whole_images
from hornwork.tasks.shared.labeled_images import warn_if_frozen
from hornwork.training import inference

_SHOWN = 4


class Metadata(Classes, splits.HeldOut):
    class_pixels: list[int]  # Each class's pixel count in the training masks.


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Segment(InferenceOptions, Augmentation, FineTuning, ImageTask, FolderTask):
    """Gives each pixel a class."""

    image_size: Size = with_default(Backbone, "image_size", 128)
    batch_size: int = with_default(Task, "batch_size", 8)
    decoder_width: int = flag(32, "The number of channels in the decoder's finest map.", at_least=1)
    decoder_stride: int = flag(
        0,
        "The stride of the decoder's finest map. Maps that the backbone lacks are computed from "
        "the image. 2 suits thin objects, and 0 uses the backbone's finest map.",
        at_least=0,
    )
    patch_stride: int = flag(
        0,
        "Upscale a vision transformer's input so that each patch is this many image pixels wide. "
        "The decoder then reads only the last feature map. 0 turns it off.",
        at_least=0,
    )
    head_epochs: int = flag(
        10, "The number of epochs in which --head_first trains only the decoder.", at_least=1
    )
    ignore_class: int = flag(
        255, "The mask value of unlabeled pixels, which the loss and scores ignore."
    )
    num_classes: int = flag(
        0, "The number of classes. 0 infers it from the data.", at_least=0, at_most=255
    )
    colors: str = flag(
        "", "A name,r,g,b table, for masks that use colors.", also_for=RESUME, is_path=True
    )
    loss: str = flag(
        "ohem",
        "The loss. ohem is cross-entropy on hard pixels only (online hard example mining). "
        "edge_ohem is cross-entropy plus OHEM near class edges. lovasz is cross-entropy plus "
        "Lovász-softmax, a surrogate for mean IoU.",
        choices=("ohem", "cross_entropy", "edge_ohem", "lovasz"),
    )
    ohem_threshold: float = flag(
        0.7, "OHEM keeps pixels whose true-class probability is below this.", at_least=0, at_most=1
    )
    ohem_kept: float = flag(
        0.1, "OHEM keeps at least this fraction of a batch's pixels.", at_least=0, at_most=1
    )
    edge_width: int = flag(
        2,
        "The distance from a class edge, in pixels, that --loss=edge_ohem counts as near.",
        at_least=1,
    )
    balance_classes: float = flag(
        0.0,
        "Weight each class by its inverse pixel frequency raised to this power. 0 weights all "
        "classes equally.",
        at_least=0,
        at_most=1,
    )
    input_size: tuple[int, ...] = flag(
        (),
        "The input height and width of ONNX and LiteRT exports. If empty, --image_size is used.",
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

    def defaults(self, given: Collection[str]) -> Defaults:
        flags = {"backbone": recipes.RESNET, "head_first": True, "backbone_rate": 0.2}
        flags |= {"freeze_stages": 1, "freeze_norms": True}
        selection = {"monitor": "mean_iou", "patience": 5}
        return recipes.for_images(self, given, flags | selection, recipes.in_ten_epochs(160))

    @property
    def _stride(self) -> int:
        return self.patch_stride or backbone.largest_stride(self)

    @property
    def _batch_pixels(self) -> int:
        return self.batch_size * math.prod(sides(self.image_size))

    def _load(self, records: Sequence[LabeledImage], classes: Classes | None) -> MaskSet:
        examples = masks.load(
            records, classes, self.ignore_class, self.skip_bad_files, self.white_level
        )
        return examples.checked(self.check_files)

    def read_training(
        self, seed: int, stored: Metadata | None = None
    ) -> tuple[MaskSet, MaskSet, Metadata]:
        dataset, classes = detection.for_segmentation(self.data), None

        def load(records: Sequence[LabeledImage]) -> MaskSet:
            nonlocal classes  # The training split is loaded first, and sets the classes.
            if classes is None:
                listed = (
                    class_lists.read_colors(Path(self.colors))
                    if self.colors
                    else mask_classes.declared(dataset, records, self.ignore_class)
                )
                classes = mask_classes.stated(listed, records, self.num_classes, self.ignore_class)
            loaded = self._load(records, classes)
            classes = classes or mask_classes.inferred(
                loaded, self.data, self.ignore_class, dataset.may_skip_ids
            )
            return loaded

        reader = FileReader(self, detection.dataset_format(dataset), load)
        training, validation, held_out = reader.training(seed, stored)
        assert classes is not None
        names = classes["class_names"]
        pixels = masks.pixels_by_id(masks.check_labeled(training))[: len(names)]
        masks.check_labeled(validation)
        if np.count_nonzero(pixels) < 2:
            raise UserError(f"The training masks of {self.data} hold one class, but need two.")
        labels.announce(names, pixels, "pixels")
        warn_if_frozen(self)
        for index in np.flatnonzero(pixels == 0):
            if index != self.ignore_class:
                logger.warning(f"No training mask holds class {index}, {names[index]}.")
        # A resumed run keeps its class weights, even if a mask has since become unreadable.
        class_pixels = stored["class_pixels"] if stored else pixels.tolist()
        return training, validation, {**classes, **held_out, "class_pixels": class_pixels}

    def read_validation(self, data: str, metadata: Metadata) -> MaskSet:
        dataset_format = detection.dataset_format(detection.for_segmentation(data or self.data))
        records = splits.files_to_score(dataset_format, data, self.data, metadata)
        is_by_index = records[0].shapes is None and "colors" not in metadata
        if is_by_index and mask_classes.reordered_colors(records):
            raise UserError(
                f"The palettes of {records[0].annotation} and the other masks disagree, and the "
                "run reads masks by index. Save them with one palette, or train with --colors."
            )
        return masks.check_labeled(self._load(records, metadata))

    def preview(self, training: MaskSet, validation: MaskSet, metadata: Any) -> list[Section]:
        names, palette = metadata["class_names"], pictures.palette(metadata.get("colors"))
        pixels = masks.pixels_by_id(training)[: len(names)]
        legend = pictures.class_table(
            names, palette, {"share of training pixels": pixels / pixels.sum()}
        )
        draw = functools.partial(pictures.labeled, palette=palette)
        note = "The colors of the masks below. Ignored pixels are black."
        return [legend._replace(note=note), *previews.of_splits(training, validation, draw)]

    def build_model(self, metadata: Metadata) -> keras.Model:
        pixels, pyramid = backbone.features(self, any_size=True, patch_stride=self.patch_stride)
        if self.decoder_stride:
            pyramid = add_fine_levels(pyramid, pixels, self.decoder_stride, self.decoder_width)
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

    def _forward(self, model: keras.Model, call: Call, pixels: Any) -> Any:
        network, classes = functools.partial(call, model), model.output.shape[-1]
        return whole_images.probabilities(self, network, self._stride, classes, pixels)

    def _in_parts(
        self, model: keras.Model, pixels: np.ndarray
    ) -> Iterator[tuple[tuple, np.ndarray]]:
        run = functools.partial(self._forward, model, inference.call)
        return whole_images.in_parts(run, pixels, model.output.shape[-1])

    def _tally(
        self, model: keras.Model, examples: MaskSet, names: list[str]
    ) -> tuple[PixelTally, np.ndarray]:
        """Return the pixel counts, and each image's totals."""

        def add(rows: np.ndarray, count: int) -> np.ndarray:
            """Tally the first `count` of `rows`, and return their totals."""
            # A bad file's replacement may differ in shape. Scoring then reruns without that file.
            arrays = examples.arrays(rows)
            arrays = [x if x[1].shape == arrays[0][1].shape else arrays[0] for x in arrays]
            pixels, ids = map(np.stack, zip(*arrays, strict=True))
            return np.sum(
                [
                    tally.add(ids[region][:count], probabilities[:count])
                    for region, probabilities in self._in_parts(model, pixels)
                ],
                axis=0,
            )

        tally, bar = PixelTally(names, self.ignore_class), progress("Scoring", len(examples))
        totals = np.zeros((len(examples), len(TOTALS), len(names)))
        shapes = np.array([summary.shape for summary in examples.summaries])
        for shape in np.unique(shapes, axis=0):
            same_shape = np.flatnonzero((shapes == shape).all(axis=1))
            batch_size = min(max(self._batch_pixels // shape.prod(), 1), len(same_shape))
            for batch in inference.batch_rows(len(same_shape), batch_size):
                # Pad the last batch with repeats, so that only one shape is compiled.
                rows = same_shape[batch]
                totals[rows] = add(np.resize(rows, batch_size), len(rows))
                bar.update(len(batch))
        return tally, totals

    @without_bad_files
    def score(self, model: keras.Model, examples: MaskSet, metadata: Metadata) -> Evaluation:
        tally, totals = self._tally(model, examples, metadata["class_names"])
        errors, losses = by_image(totals)
        sections = functools.partial(
            self._report_sections, model, examples, metadata, tally, errors
        )
        return Evaluation(
            tally.scores(),
            sections,
            headline=tally.headline(totals),
            by_example=lambda: (
                {
                    "input": str(x.image),
                    "label": str(x.annotation),
                    "error_rate": error,
                    "loss": loss,
                }
                for x, error, loss in zip(examples.items, errors, losses, strict=True)
            ),
        )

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
            compared("Worst images", "Ranked by their fraction of misclassified pixels.", worst),
            compared("Masks", "Evenly spaced images from the validation set.", even),
        ]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], metadata: Metadata, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        palette = pictures.palette(metadata.get("colors"))
        for entry, pixels in layouts.read_inputs(inputs, self.skip_bad_files, self.white_level):
            mask, stem = self._mask(model, pixels), Path(entry.name).stem
            fractions = zip(
                metadata["class_names"], np.bincount(mask.ravel()) / mask.size, strict=False
            )
            overlay = pictures.overlay(pixels, mask, palette)
            yield {
                "input": entry.name,
                "mask": files.save_image(stem, "mask", pictures.colored(mask, palette)),
                "overlay": files.save_image(stem, "overlay", overlay),
                "shares": {name: float(fraction) for name, fraction in fractions if fraction},
            }

    def service(self, model: keras.Model, metadata: Any) -> Service:
        return services.of_whole_images()

    def serving(self, model: keras.Model, metadata: Metadata) -> dict[str, Endpoint]:
        def ids(probabilities: Any) -> Any:
            return tf.cast(tf.argmax(probabilities, axis=-1), tf.uint8)[..., None]

        return {
            "serve": endpoints.on_images(functools.partial(self._forward, model), self.image_size),
            **endpoints.encoded_at_native_size(tf.float32, self.white_level),
            "serve_png": endpoints.as_png(self.white_level, ids),
            "class_names": endpoints.names(metadata["class_names"]),
        }

    def export_spec(self, model: keras.Model, metadata: Metadata) -> ExportSpec:
        height, width = self.input_size or sides(self.image_size)
        return ExportSpec((height, width), "probabilities", functools.partial(self._forward, model))
