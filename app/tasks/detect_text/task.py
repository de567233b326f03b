"""Differentiable Binarization, trained on square crops and scored on whole images."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeAlias, final

import keras
import numpy as np
import tensorflow as tf

from hornwork.core.console import logger, progress
from hornwork.core.errors import BadFile, UserError
from hornwork.core.outputs import Outputs
from hornwork.data import splits
from hornwork.data.formats.record import LabeledImage
from hornwork.data.images import decoding, layouts
from hornwork.data.images.annotated import AnnotatedSet
from hornwork.data.images.augment import Augmentation, random_crops
from hornwork.data.reading import DecodeCache, without_bad_files
from hornwork.data.split_readers import FileReader
from hornwork.flags.fields import LATER, Size, flag, with_default
from hornwork.layers import DBHead
from hornwork.models.images.decoder import top_down
from hornwork.networks import backbone
from hornwork.networks.backbone import Backbone
from hornwork.report import previews
from hornwork.report.sections import Section, spaced
from hornwork.tasks.base import WHOLE, Call, Endpoint, Evaluation, Service, Task
from hornwork.tasks.detect_text import icdar, pictures, text_regions
from hornwork.tasks.detect_text.loss import binarization_loss
from hornwork.tasks.detect_text.text_regions import CORE, Detections
from hornwork.tasks.options.folders import FolderTask
from hornwork.tasks.options.images import ImageTask, InferenceOptions
from hornwork.tasks.options.text_files import Encoding
from hornwork.tasks.shared import endpoints, services, whole_images
from hornwork.tasks.shared.scores import f1_scores
from hornwork.training import inference
from hornwork.training.headline import Headline, bootstrap

_SHOWN = 4
Pages: TypeAlias = AnnotatedSet[icdar.Quads]


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class DetectText(Encoding, InferenceOptions, Backbone, Augmentation, ImageTask, FolderTask):
    """Finds the boxes of text in images."""

    image_size: Size = with_default(Backbone, "image_size", 128)
    batch_size: int = with_default(Task, "batch_size", 8)
    decoder_width: int = flag(32, "The number of channels in the decoder's finest map.", at_least=1)
    shrink_ratio: float = flag(
        0.6,
        "The ratio by which text boxes shrink to the cores that the model learns to segment. 1 "
        "means no shrinking.",
        above=0,
        at_most=1,
    )
    loss: str = flag(
        "cross_entropy",
        "The per-pixel loss on the text probability map.",
        choices=("cross_entropy", "squared", "absolute"),
    )
    negative_ratio: float = flag(
        3.0,
        "Hard negative mining: the number of background pixels to train on per text pixel.",
        above=0,
    )
    core_threshold: float = flag(
        0.5, "The probability above which a pixel counts as text.", above=0, below=1, also_for=LATER
    )
    box_threshold: float = flag(
        0.7, "The minimum mean text probability of a box.", at_least=0, below=1, also_for=LATER
    )

    head: ClassVar[str] = "text_maps"
    writes_files: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        backbone.check_stride_divides(self.image_size, backbone.largest_stride(self))

    def _load(self, pairs: Sequence[LabeledImage]) -> Pages:
        quads, bar = {}, progress("Reading labels", len(pairs))
        for pair in pairs:
            quads[pair] = icdar.read_quads(pair.annotation, self.encoding)
            bar.update()

        def read(pair: LabeledImage) -> tuple[np.ndarray, np.ndarray]:
            pixels, boxes = decoding.decode(pair.image, self.white_level), quads[pair]
            height, width = pixels.shape[:2]
            is_outside = (boxes.corners.min(1) >= (width, height)) | (boxes.corners.max(1) <= 0)
            if is_outside.any():
                line = boxes.lines[is_outside.any(1).argmax()]
                raise BadFile(
                    f"The box in {pair.annotation}, line {line}, is outside {pair.image}, which "
                    f"is {width}×{height} upright. Fix the box."
                )
            return pixels, text_regions.draw_target(boxes, height, width, self.shrink_ratio)

        cache = DecodeCache(read, len(pairs), self.skip_bad_files)
        return AnnotatedSet(pairs, list(quads.values()), cache).checked(self.check_files)

    def read_training(
        self, seed: int, stored: splits.HeldOut | None = None
    ) -> tuple[Pages, Pages, splits.HeldOut]:
        logger.info(f"Reading {self.data} as ICDAR's boxes.")
        training, validation, held_out = FileReader(self, icdar.FORMAT, self._load).training(
            seed, stored
        )
        if not any(training.at(row)[1][..., CORE].any() for row in range(len(training))):
            raise UserError(
                f"No training box of {self.data} is usable: each is marked ### or is too small. "
                "Give the corners in pixels."
            )
        return training, validation, held_out

    def read_validation(self, data: str, metadata: splits.HeldOut) -> Pages:
        return FileReader(self, icdar.FORMAT, self._load).validation(data, metadata)

    def preview(self, training: Pages, validation: Pages, metadata: Any) -> list[Section]:
        return previews.of_splits(training, validation, pictures.labeled)

    def build_model(self, metadata: Any) -> keras.Model:
        pixels, pyramid = backbone.features(self, any_size=True)
        features, stride = top_down(pyramid, self.decoder_width, 1)
        maps = DBHead(max(self.decoder_width // 2, 1), stride, name=self.head)(features)
        return keras.Model(pixels, maps, name="text_detector")

    def objective(self, metadata: Any) -> dict[str, Any]:
        return {"loss": binarization_loss(self.loss, self.negative_ratio)}

    def training_batch(
        self,
        examples: Pages,
        indices: np.ndarray,
        rng: np.random.Generator,
        metadata: Any,
        part: slice = WHOLE,
    ) -> tuple:
        pairs = map(examples.at, indices[part])
        crops, targets = random_crops(self, pairs, len(indices), part, self.image_size, 0, rng)
        return crops, targets / np.float32(255)

    def _forward(self, model: keras.Model, call: Call, pixels: Any) -> Any:
        def logits(x: Any) -> Any:
            text_probability = call(model, x)[..., :1]
            return tf.math.log(tf.concat([1 - text_probability, text_probability], axis=-1))

        stride = backbone.largest_stride(self)
        return whole_images.probabilities(self, logits, stride, 2, pixels)[..., 1]

    def _detect(self, model: keras.Model, pixels: np.ndarray) -> tuple[np.ndarray, Detections]:
        probabilities = self._forward(model, inference.call, pixels[None])[0].numpy()
        options = self.core_threshold, self.box_threshold, self.shrink_ratio
        return probabilities, text_regions.find_boxes(probabilities, *options)

    @without_bad_files
    def score(self, model: keras.Model, examples: Pages, metadata: Any) -> Evaluation:
        counts, bar = np.zeros((len(examples), 3), int), progress("Scoring", len(examples))
        for row, quads in enumerate(examples.summaries):
            detections = self._detect(model, examples.at(row)[0])[1]
            is_matched, is_counted = text_regions.match(detections, quads)
            counts[row] = [is_matched.sum(), is_counted.sum(), (~quads.is_ignored).sum()]
            bar.update()

        def by_example() -> Iterator[dict[str, Any]]:
            for pair, (hits, predicted, true) in zip(examples.items, counts, strict=True):
                boxes = {"label": true, "prediction": predicted, "matched": hits}
                yield {"input": str(pair.image), **boxes, "loss": predicted + true - 2 * hits}

        return Evaluation(
            f1_scores(*counts.sum(axis=0).tolist()),
            lambda: self._report_sections(model, examples),
            headline=Headline("f1", bootstrap(counts, lambda x: f1_scores(*x)["f1"])),
            by_example=by_example,
        )

    def _report_sections(self, model: keras.Model, examples: Pages) -> list[Section]:
        rows = []
        for row in spaced(len(examples), _SHOWN):
            pixels, name = examples.at(row)[0], examples.items[row].image.name
            probabilities, detections = self._detect(model, pixels)
            quads = examples.summaries[row]
            rows.append(pictures.comparison(name, pixels, quads, probabilities, detections))
        note = "Blue is ground truth, green a match, red a false detection, and gray ignored."
        return [Section("Boxes", note, "".join(rows))]

    def predict(
        self, model: keras.Model, inputs: Sequence[str], metadata: Any, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        for entry, pixels in layouts.read_inputs(inputs, self.skip_bad_files, self.white_level):
            detections = self._detect(model, pixels)[1]
            picture = pictures.outlined(pixels, {pictures.RIGHT: detections.corners})
            yield {
                "input": entry.name,
                "boxes": [
                    {"corners": corners.astype(float).round(1).tolist(), "score": float(score)}
                    for corners, score in zip(*detections, strict=True)
                ],
                "overlay": files.save_image(Path(entry.name).stem, "boxes", picture),
            }

    def service(self, model: keras.Model, metadata: Any) -> Service:
        return services.of_whole_images()

    def serving(self, model: keras.Model, metadata: Any) -> dict[str, Endpoint]:
        return {
            "serve": endpoints.on_images(functools.partial(self._forward, model), self.image_size),
            **endpoints.encoded_at_native_size(tf.float32, self.white_level),
        }
