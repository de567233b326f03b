"""Top-down keypoint estimation: one heatmap per keypoint, decoded with DARK."""

import dataclasses
import functools
import itertools
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, final

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.core.outputs import Outputs
from hornwork.data import folders, splits
from hornwork.data.formats import coco, detection, rules
from hornwork.data.formats.record import LabeledImage
from hornwork.data.images import augment, layouts
from hornwork.data.images.augment import Augmentation
from hornwork.data.reading import read_each, without_bad_files
from hornwork.data.split_readers import FileReader
from hornwork.flags.fields import LATER, FlagError, Size, flag, sides, with_default
from hornwork.losses import keypoint_mse
from hornwork.models.images.decoder import decode
from hornwork.networks import backbone
from hornwork.networks.backbone import Backbone
from hornwork.report import previews
from hornwork.report.sections import Section
from hornwork.tasks.base import (
    WHOLE,
    Call,
    Defaults,
    Endpoint,
    Evaluation,
    ExportSpec,
    Service,
    Task,
)
from hornwork.tasks.keypoints import instances, pictures, scores
from hornwork.tasks.keypoints.heatmaps import DrawnTargets, Heatmaps
from hornwork.tasks.keypoints.poses import PoseSet, into_crops, mirror_order
from hornwork.tasks.options.folders import FolderTask
from hornwork.tasks.options.images import ImageTask
from hornwork.tasks.shared import endpoints, recipes, services
from hornwork.training import inference


class Metadata(instances.Pose, splits.HeldOut):
    pass


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Keypoints(Backbone, Augmentation, ImageTask, FolderTask):
    """Finds the keypoints of a person or thing in a given box."""

    image_size: Size = with_default(Backbone, "image_size", 128)
    batch_size: int = with_default(Task, "batch_size", 16)
    rotate_degrees: float = with_default(Augmentation, "rotate_degrees", 30.0)
    zoom: float = with_default(Augmentation, "zoom", 0.2)
    decoder_width: int = flag(32, "The number of channels in the decoder's finest map.", at_least=1)
    box_padding: float = flag(1.25, "Enlarge each box by this factor before cropping.", at_least=1)
    heatmap_stride: int = flag(
        4, "The ratio of crop size to heatmap size: 1, 2, 4 or 8.", at_least=1
    )
    sigma: float = flag(
        2.0,
        "The standard deviation of the target Gaussians, in heatmap pixels.",
        above=0,
        at_most=32,
    )
    hardest_joints: int = flag(
        0,
        "Online hard keypoint mining: train on the K keypoints of each instance with the highest "
        "loss. 0 turns it off.",
        at_least=0,
    )
    hidden_weight: float = flag(
        1.0, "The loss weight of occluded keypoints (visibility 1).", at_least=0
    )
    flip_average: bool = flag(
        False, "Average the heatmaps of each crop and its mirror image.", also_for=LATER
    )
    oks_sigmas: tuple[float, ...] = flag(
        (),
        "Each keypoint's σ for object keypoint similarity (OKS). If empty, keypoints with COCO's "
        "names get COCO's values, and others get 0.067.",
        above=0,
        also_for=("evaluate", "resume"),
    )

    head: ClassVar[str] = "heatmaps"
    writes_files: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        backbone.check_stride_divides(self.image_size, stride := backbone.largest_stride(self))
        if self.heatmap_stride not in (1, 2, 4, 8) or self.heatmap_stride > stride:
            raise FlagError(
                f"--heatmap_stride must be 1, 2, 4 or 8, and at most the backbone's stride of "
                f"{stride}, not {self.heatmap_stride}."
            )

    def defaults(self, given: Collection[str]) -> Defaults:
        flags = {
            "backbone": recipes.RESNET,
            "stages": 3,
            "learning_rate": 0.002,
            "schedule": "linear",
        }
        selection = {"monitor": "pck", "patience": 5}
        return recipes.for_images(self, given, flags | selection, recipes.in_ten_epochs(600))

    @property
    def _heatmaps(self) -> Heatmaps:
        sizes = self.image_size, self.box_padding, self.heatmap_stride, self.sigma
        return Heatmaps(*sizes, self.hidden_weight, self.flip_average)

    def _load(self, records: Sequence[LabeledImage], names: Sequence[str]) -> PoseSet:
        found = instances.instances_of(records, names, self.skip_bad_files)
        return PoseSet.load(found, self.skip_bad_files, self.white_level).checked(self.check_files)

    def read_training(
        self, seed: int, stored: Metadata | None = None
    ) -> tuple[PoseSet, PoseSet, Metadata]:
        pose = None

        def load(records: Sequence[LabeledImage]) -> PoseSet:
            nonlocal pose  # The training split is loaded first, and sets the keypoints.
            pose = pose or instances.pose_of(records)
            return self._load(records, pose["keypoint_names"])

        dataset_format = detection.dataset_format(detection.for_keypoints(self.data))
        training, validation, held_out = FileReader(self, dataset_format, load).training(
            seed, stored
        )
        assert pose is not None
        self._check(pose["keypoint_names"])
        if training.others:
            logger.info(
                f"Not training on {len(training.others):,} crowd(s) or box(es) with no keypoint."
            )
        return training, validation, {**pose, **held_out}

    def read_validation(self, data: str, metadata: Metadata) -> PoseSet:
        dataset_format = detection.dataset_format(detection.for_keypoints(data or self.data))
        records = splits.files_to_score(dataset_format, data, self.data, metadata)
        self._check(metadata["keypoint_names"])
        return self._load(records, metadata["keypoint_names"])

    def _check(self, names: Sequence[str]) -> None:
        if len(self.oks_sigmas) not in (0, len(names)):
            raise UserError(
                f"--oks_sigmas has {len(self.oks_sigmas)} values, but needs one for each of "
                f"{len(names)} keypoints."
            )
        if self.hardest_joints > len(names):
            raise UserError(
                f"--hardest_joints must be at most the number of keypoints, {len(names)}."
            )
        if self.flip or self.flip_average:
            pairs = [f"{names[a]} ↔ {names[b]}" for a, b in enumerate(mirror_order(names)) if a < b]
            logger.info(
                f"A flip swaps {', '.join(pairs) or 'no keypoints: none is named left or right'}."
            )

    def preview(self, training: PoseSet, validation: PoseSet, metadata: Any) -> list[Section]:
        draw = functools.partial(pictures.labeled, layout=metadata)
        return [
            pictures.legend(training, metadata),
            *previews.of_splits(training, validation, draw),
        ]

    def build_model(self, metadata: Metadata) -> keras.Model:
        pixels, pyramid = backbone.features(self)
        initializer = keras.initializers.RandomNormal(stddev=0.001)  # Most of a target is 0.
        sizes = self.decoder_width, len(metadata["keypoint_names"]), self.heatmap_stride
        heatmaps = decode(pyramid, *sizes, kernel_initializer=initializer, name=self.head)
        return keras.Model(pixels, heatmaps, name="keypoints")

    def objective(self, metadata: Metadata) -> dict[str, Any]:
        return {"loss": DrawnTargets(self._heatmaps.encoder, self.hardest_joints or None)}

    def training_batch(
        self,
        examples: PoseSet,
        indices: np.ndarray,
        rng: np.random.Generator,
        metadata: Metadata,
        part: slice = WHOLE,
    ) -> tuple:
        heatmaps, names = self._heatmaps, metadata["keypoint_names"]
        changes, colors = augment.draw(self, len(indices), self.image_size, rng, part)
        order = mirror_order(names) if self.flip else range(len(names))
        crops, keypoints = [], []
        for row, change, factors in zip(indices[part], changes, colors, strict=True):
            pixels, instance = examples.at(row)
            upright = heatmaps.maps(instance.box[None]).numpy()
            maps = upright[..., :2] @ change
            maps[..., 2] += upright[..., 2]
            crops.append(augment.recolor(heatmaps.crops([pixels], maps)[0], factors))
            keypoints.append(into_crops(instance.keypoints[None], maps, order))
        return np.stack(crops, dtype=np.float32), *heatmaps.targets(np.concatenate(keypoints))

    def _predict_with_loss(
        self, model: keras.Model, examples: PoseSet, names: Sequence[str]
    ) -> tuple:
        """Return each example's predicted keypoints and loss."""
        heatmaps, encoder = self._heatmaps, self._heatmaps.encoder

        def predict_batch(rows: np.ndarray) -> tuple:
            pixels, boxes, keypoints = examples.arrays(rows)
            maps = heatmaps.maps(boxes).numpy()
            crops = heatmaps.crops(pixels, maps)
            predicted = np.asarray(heatmaps.predict(inference.call, model, crops, names))
            points, weights = heatmaps.targets(into_crops(keypoints, maps, range(len(names))))
            loss = keypoint_mse(
                encoder(points), predicted, self.hardest_joints or None, False, weights
            )
            return heatmaps.locate(inference.call, predicted, maps), ops.convert_to_numpy(loss)

        return inference.collect(predict_batch, len(examples), self.batch_size)

    @without_bad_files
    def score(self, model: keras.Model, examples: PoseSet, metadata: Metadata) -> Evaluation:
        names = metadata["keypoint_names"]
        poses, losses = self._predict_with_loss(model, examples, names)
        metrics = scores.pose_scores(examples, poses, names, self.oks_sigmas)
        correct, labeled = scores.hits(examples.labeled, poses)

        def by_example() -> Iterator[dict[str, Any]]:
            for row, instance in enumerate(examples.labeled):
                yield {
                    "input": str(instance.photo.image),
                    "box": instance.box.tolist(),
                    "missed": ", ".join(itertools.compress(names, labeled[row] & ~correct[row])),
                    "loss": float(losses[row]),
                }

        return Evaluation(
            {"loss": float(losses.mean(dtype="float64")), **metrics},
            lambda: pictures.sections(examples, poses, correct, labeled, metadata),
            headline=scores.pck_headline(examples.labeled, poses),
            by_example=by_example,
        )

    def predict(
        self, model: keras.Model, inputs: Sequence[str], metadata: Metadata, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        names, heatmaps = metadata["keypoint_names"], self._heatmaps
        boxes_of, results = _boxes_by_photo(inputs), []
        read = functools.partial(instances.decode, white_level=self.white_level)
        for photo, pixels in read_each(list(boxes_of), read, self.skip_bad_files):
            given = boxes_of[photo]
            boxes = np.array([x.box for x in given] or _full_boxes(pixels[None]))
            categories = [x.category_id for x in given] or [metadata["category_id"]]
            crops = heatmaps.crops([pixels] * len(boxes), maps := heatmaps.maps(boxes))
            predicted = heatmaps.predict(inference.call, model, crops, names)
            poses = heatmaps.locate(inference.call, predicted, maps).numpy()
            results += [scores.result(photo.id, *x) for x in zip(categories, poses, strict=True)]
            picture = pictures.draw(pixels, poses, metadata["skeleton"])
            yield {
                "input": str(photo.image),
                "image_id": photo.id,
                "instances": [
                    {"box": box.tolist(), "keypoints": dict(zip(names, x.tolist(), strict=True))}
                    for box, x in zip(boxes, poses, strict=True)
                ],
                "picture": files.save_image(photo.image.stem, "skeleton", picture),
            }
        logger.info(f"Wrote COCO results to {files.save_json('results', results)}.")

    def service(self, model: keras.Model, metadata: Any) -> Service:
        return services.of_images()._replace(is_batched=False)  # Each request counts its own ids.

    def serving(self, model: keras.Model, metadata: Metadata) -> dict[str, Endpoint]:
        in_boxes = functools.partial(
            self._heatmaps.locate_in_boxes, model, metadata["keypoint_names"]
        )
        serve = endpoints.on_images(
            lambda call, x: in_boxes(call, x, _full_boxes(x)), self.image_size, steady=np.s_[..., 2]
        )
        signature = [endpoints.IMAGES, tf.TensorSpec((None, 4), tf.float32, name="boxes")]
        probes = [(x, _full_boxes(x) * 0.8) for (x,) in serve.probes]
        return {
            "serve": serve,
            **endpoints.encoded_at_native_size(tf.float32, self.white_level),
            "serve_boxes": Endpoint(signature, in_boxes, probes, serve.steady),
            "keypoint_names": endpoints.names(metadata["keypoint_names"]),
        }

    def export_spec(self, model: keras.Model, metadata: Metadata) -> ExportSpec:
        def heatmaps(call: Call, crops: Any) -> Any:
            return self._heatmaps.predict(call, model, crops, metadata["keypoint_names"])

        return ExportSpec(sides(self.image_size), "heatmaps", heatmaps)


def _full_boxes(pixels: Any) -> Any:
    """Return a box that covers each whole image."""
    count, height, width, _ = tf.unstack(tf.shape(pixels))
    box = tf.stack([-0.5, -0.5, tf.cast(width, tf.float32), tf.cast(height, tf.float32)])
    return tf.tile(box[None], [count, 1])


def _boxes_by_photo(inputs: Sequence[str]) -> dict[LabeledImage, list[instances.Instance]]:
    """Return the instances of a COCO file. Plain images get none, and ids counted from 1."""
    listings = [x for x in inputs if x.lower().endswith(".json")]
    if listings and len(inputs) > 1:
        raise UserError("Give either one COCO file or only images, to keep each image_id unique.")
    if not listings:
        entries = enumerate(folders.list_inputs(inputs, layouts.IMAGES), 1)
        return {LabeledImage(x.key, Path(x.name), Path(), number): [] for number, x in entries}
    records = rules.poses(coco.read(Path(listings[0]).expanduser()))
    boxes: dict[LabeledImage, list[instances.Instance]] = {}
    for instance in instances.instances_of(
        records, instances.pose_of(records)["keypoint_names"], False
    ):
        if not instance.is_crowd:
            boxes.setdefault(instance.photo, []).append(instance)
    if not boxes:
        raise UserError(f"{listings[0]} has no boxes.")
    return boxes
