"""Recognizing the format of a dataset of labeled images."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.core.paths import absolute
from hornwork.data import folders, splits
from hornwork.data.formats import coco, cvat, labelme, mask_folders, pairing, rules, yolo
from hornwork.data.formats.record import LabeledDataset, LabeledImage


def for_segmentation(data: str) -> LabeledDataset:
    needs = "the folders images and masks, or an export as Pascal VOC, COCO, CVAT, LabelMe or YOLO"
    return _checked(data, _find(data, "instances"), rules.areas, needs)


def for_keypoints(data: str) -> LabeledDataset:
    needs = "an export of keypoints as COCO, CVAT, LabelMe or YOLO"
    return _checked(data, _find(data, "keypoints"), rules.poses, needs)


def dataset_format(dataset: LabeledDataset) -> splits.DatasetFormat:
    return splits.DatasetFormat(lambda _: dataset.splits, dataset.read)


def _find(data: str, challenge: str) -> LabeledDataset | None:
    """Where a folder has several formats, masks come first for "instances", and COCO otherwise."""
    path = Path(absolute(data))
    as_coco = functools.partial(coco.dataset, challenge=challenge)
    if path.is_file():
        by_ending = {".xml": cvat.dataset, **dict.fromkeys(yolo.YAML, yolo.dataset)}
        return by_ending.get(path.suffix.lower(), as_coco)(path)
    files, listings = (
        list(folders.names_under(folders.existing_folder(str(path)))),
        coco.json_files(path),
    )
    if challenge == "instances" and (masks := mask_folders.dataset(path, files)):
        return masks
    if challenge == "keypoints" and any(map(coco.starts_as_coco, listings)):
        return as_coco(path)
    endings = pairing.endings_named_as_images(files)
    if ".json" in endings:
        return labelme.dataset(path)
    if ".txt" in endings:
        return yolo.dataset(path)
    if cvat.FILE_NAME in files and not any(map(coco.starts_as_coco, listings)):
        return cvat.dataset(path / cvat.FILE_NAME)
    return as_coco(path) if listings else None


def _checked(
    data: str,
    dataset: LabeledDataset | None,
    check: Callable[[Sequence[LabeledImage]], Sequence[LabeledImage]],
    needs: str,
) -> LabeledDataset:
    if dataset is None:
        raise UserError(f"{data} needs {needs}, with its images.")
    logger.info(f"Reading {data} as {dataset.format_name}.")
    return dataset._replace(read=lambda split: check(dataset.read(split)))
