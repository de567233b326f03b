"""Finds the keypoints of a person or thing in a given box.
Data: COCO keypoint files DATA/{train,val}.json, or one file for a seeded split, with the images in
DATA/{train,val} or DATA/images."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, final

import keras
import numpy as np
import tensorflow as tf

from hornwork import serving
from hornwork.console import say
from hornwork.data import coco, folders, splits
from hornwork.data.coco import Photo
from hornwork.data.poses import PoseSet, into_crops, mirror_order
from hornwork.data.reading import read_each
from hornwork.errors import UserError
from hornwork.flags.fields import flag, with_default
from hornwork.losses import keypoint_mse
from hornwork.models.images.decoder import decode
from hornwork.outputs import Outputs
from hornwork.report import skeletons
from hornwork.report.sections import Section
from hornwork.tasks import pose_scores
from hornwork.tasks.base import Call, Endpoint, Facts, Portable, absolute
from hornwork.tasks.heatmaps import Heatmaps
from hornwork.tasks.image_task import IMAGES, ImageTask, probes
from hornwork.training import inference


@final
@dataclasses.dataclass(frozen=True, kw_only=True)
class Keypoints(Heatmaps, ImageTask):
    """A backbone and a decoder that give a heatmap for each keypoint, read by DARK."""

    image_size: int = with_default(ImageTask, "image_size", 128)
    batch_size: int = with_default(ImageTask, "batch_size", 16)
    rotate_degrees: float = with_default(ImageTask, "rotate_degrees", 30.0)
    zoom: float = with_default(ImageTask, "zoom", 0.2)
    decoder_width: int = flag(32, "The channels of the decoder's finest map.", at_least=1)
    oks_sigmas: tuple[float, ...] = flag(
        (),
        "Each keypoint's σ for OKS. By default COCO's for its names, and 0.067 for others.",
        above=0,
        also_for=("evaluate", "resume"),
    )

    head: ClassVar[str] = "heatmaps"
    writes_files: ClassVar[bool] = True

    def read_training(self, seed: int) -> tuple[PoseSet, PoseSet, Facts]:
        path, validation_path = coco.find_splits(self.data)
        if path is None:
            raise UserError(f"{self.data} has a validation file but no train file.")
        category, instances = coco.read(path)
        names = category["keypoints"]
        facts = {
            "keypoint_names": names,
            "skeleton": category["skeleton"],
            "category_id": category["id"],
        }
        self._check_flags(names)
        training = PoseSet.load(instances, self.skip_bad_files)
        if training.others:
            say(f"Not training on {len(training.others):,} crowd(s) or box(es) with no keypoint.")
        if validation_path:
            return (
                training,
                PoseSet.load(_instances(validation_path, facts), self.skip_bad_files),
                facts,
            )
        photos = training.photos  # People of one image overlap, so they stay together.
        is_held_out = splits.hold_out_share(len(photos), self.validation_split, seed)
        held_out = set(itertools.compress(photos, is_held_out))
        facts["held_out"] = sorted(photo.key for photo in held_out)
        return training.of(set(photos) - held_out), training.of(held_out), facts

    def _check_flags(self, names: Sequence[str]) -> None:
        if len(self.oks_sigmas) not in (0, len(names)):
            raise UserError(f"--oks_sigmas needs one value for each of {len(names)} keypoints.")
        if self.hardest_joints > len(names):
            raise UserError(f"--hardest_joints is more than the {len(names)} keypoints.")
        if self.flip or self.flip_average:
            pairs = [f"{names[a]} ↔ {names[b]}" for a, b in enumerate(mirror_order(names)) if a < b]
            say(f"A flip swaps {', '.join(pairs) or 'no keypoints: none is named left or right'}.")

    def read_validation(self, data: str, facts: Facts) -> PoseSet:
        self._check_flags(facts["keypoint_names"])
        data, held_out = absolute(data or self.data), facts.get("held_out", ())
        training, path = coco.find_splits(data)
        if path and not (held_out and data == self.data):
            return PoseSet.load(_instances(path, facts), self.skip_bad_files)
        instances = _instances(training, facts) if training else []
        keys = list(dict.fromkeys(x.photo.key for x in instances))
        is_scored = splits.own_validation(keys, held_out, data, data == self.data)
        scored = set(itertools.compress(keys, is_scored))
        return PoseSet.load([x for x in instances if x.photo.key in scored], self.skip_bad_files)

    def build_model(self, facts: Facts) -> keras.Model:
        pixels, pyramid = self.features()
        small = keras.initializers.RandomNormal(stddev=0.001)  # Most of a target is 0.
        joints, head = (
            len(facts["keypoint_names"]),
            {"kernel_initializer": small, "name": self.head},
        )
        heatmaps = decode(pyramid, self.decoder_width, joints, self.heatmap_stride, **head)
        return keras.Model(pixels, heatmaps, name="keypoints")

    def objective(self, facts: Facts) -> dict[str, Any]:
        return {"loss": self.build_loss()}

    def training_batch(
        self, examples: PoseSet, indices: np.ndarray, rng: np.random.Generator, facts: Facts
    ) -> tuple:
        pixels, boxes, keypoints = examples.arrays(indices)
        plain = self.maps(boxes).numpy()
        maps = plain[..., :2] @ self.draw_maps(len(indices), self.image_size, rng)
        maps[..., 2] += plain[..., 2]
        order = mirror_order(facts["keypoint_names"]) if self.flip else range(keypoints.shape[1])
        targets = self.targets(into_crops(keypoints, maps, order))
        return self.jitter(self.crops(pixels, maps), rng), *targets

    def _judge(
        self, model: keras.Model, examples: PoseSet, facts: Facts
    ) -> tuple[np.ndarray, float]:
        """The predicted keypoints, and the mean loss."""
        found, total, encoder, names = [], 0.0, self.encoder, facts["keypoint_names"]
        for rows in inference.batch_rows(len(examples), self.batch_size):
            pixels, boxes, keypoints = examples.arrays(rows)
            maps = self.maps(boxes).numpy()
            heatmaps = np.asarray(
                self.heatmaps(inference.call, model, self.crops(pixels, maps), names)
            )
            found.append(self.locate(inference.call, heatmaps, maps))
            points, weights = self.targets(into_crops(keypoints, maps, range(len(names))))
            losses = keypoint_mse(
                encoder(points), heatmaps, self.hardest_joints or None, False, weights
            )
            total += float(keras.ops.sum(losses))
        return np.concatenate(found), total / len(examples)

    def score(self, model: keras.Model, examples: PoseSet, facts: Facts) -> dict[str, float]:
        found, loss = self._judge(model, examples, facts)
        names = facts["keypoint_names"]
        return {"loss": loss, **pose_scores.pose_scores(examples, found, names, self.oks_sigmas)}

    def illustrate(self, model: keras.Model, examples: PoseSet, facts: Facts) -> list[Section]:
        found = self._judge(model, examples, facts)[0]
        right, labelled = pose_scores.hits(examples.labelled, found)
        return skeletons.sections(examples, found, right, labelled, facts)

    def predict(
        self, model: keras.Model, inputs: Sequence[str], facts: Facts, files: Outputs
    ) -> Iterator[dict[str, Any]]:
        boxes_of, names, results = _boxes_by_photo(inputs), facts["keypoint_names"], []
        for photo, pixels in read_each(list(boxes_of), Photo.decode, self.skip_bad_files):
            boxes = np.array(boxes_of[photo] or _whole(pixels[None]))
            maps = self.maps(boxes)
            heatmaps = self.heatmaps(
                inference.call, model, self.crops([pixels] * len(boxes), maps), names
            )
            found = self.locate(inference.call, heatmaps, maps).numpy()
            results += [pose_scores.result(photo.id, facts["category_id"], x) for x in found]
            picture = skeletons.draw(pixels, found, facts)
            yield {
                "input": str(photo.path),
                "image_id": photo.id,
                "instances": [
                    {"box": box.tolist(), "keypoints": dict(zip(names, x.tolist(), strict=True))}
                    for box, x in zip(boxes, found, strict=True)
                ],
                "picture": files.save_image(photo.path.stem, "skeleton", picture),
            }
        say(f"Wrote COCO results to {files.save_json('results', results)}.")

    def serving(self, model: keras.Model, facts: Facts) -> dict[str, Endpoint]:
        in_boxes = functools.partial(self.locate_in_boxes, model, facts["keypoint_names"])

        def serve(call: Call, pixels: Any) -> Any:
            return in_boxes(call, pixels, _whole(pixels))

        boxes, scores = tf.TensorSpec((None, 4), tf.float32, name="boxes"), np.s_[..., 2]
        with_boxes = [(x, _whole(x) * 0.8) for (x,) in probes(self.image_size)]
        return {
            "serve": Endpoint([IMAGES], serve, probes(self.image_size), scores),
            "serve_boxes": Endpoint([IMAGES, boxes], in_boxes, with_boxes, scores),
            "keypoint_names": serving.names(facts["keypoint_names"]),
        }

    def portable(self, model: keras.Model, facts: Facts) -> Portable:
        names = facts["keypoint_names"]
        return Portable(
            self.square, "heatmaps", lambda call, x: self.heatmaps(call, model, x, names)
        )


def _whole(pixels: Any) -> Any:
    """A box around each image."""
    count, height, width, _ = tf.unstack(tf.shape(pixels))
    box = tf.stack([-0.5, -0.5, tf.cast(width, tf.float32), tf.cast(height, tf.float32)])
    return tf.tile(box[None], [count, 1])


def _instances(path: Path, facts: Facts) -> list[coco.Instance]:
    category, instances = coco.read(path)
    if category["keypoints"] != facts["keypoint_names"]:
        names = ", ".join(facts["keypoint_names"])
        raise UserError(f"{path} must have the keypoints of training, in their order: {names}.")
    return instances


def _boxes_by_photo(inputs: Sequence[str]) -> dict[Photo, list[np.ndarray]]:
    """A COCO file gives its boxes. An image on its own has none, and its place for an id."""
    listings = [x for x in inputs if x.lower().endswith(".json")]
    if listings and len(inputs) > 1:
        raise UserError("Give one COCO file or else images, so that no two share an image_id.")
    if not listings:
        entries = enumerate(folders.list_inputs(inputs), 1)
        return {Photo(number, x.key, Path(x.name), None): [] for number, x in entries}
    boxes: dict[Photo, list[np.ndarray]] = {}
    for instance in coco.read(Path(listings[0]).expanduser()).instances:
        if not instance.is_crowd:
            boxes.setdefault(instance.photo, []).append(instance.box)
    if not boxes:
        raise UserError(f"{listings[0]} has no boxes.")
    return boxes
