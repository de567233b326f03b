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
from hornwork.data.text import text_files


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
    path = _unwrapped(folders.existing_folder(str(path))) or path
    files, listings = list(folders.names_under(path)), coco.json_files(path)
    has_coco = any(map(coco.starts_as_coco, listings))
    if challenge == "instances" and (masks := mask_folders.dataset(path, files)):
        return masks
    if challenge == "keypoints" and has_coco:
        return as_coco(path)
    endings = pairing.endings_named_as_images(files)
    if ".json" in endings:
        return labelme.dataset(path)
    if ".txt" in endings:
        return yolo.dataset(path)
    if not has_coco and (export := cvat.file_in(path)):
        return cvat.dataset(export)
    return as_coco(path) if listings else None


def _unwrapped(root: Path) -> Path | None:
    """Return the dataset that is alone in `root` at any depth, as in an unpacked archive."""
    inner = folders.subfolders(root)
    has_labels = text_files.files_in(root, (".json", ".xml", ".txt", ".csv", *yolo.YAML))
    if len(inner) != 1 or has_labels or folders.split_folders(root):
        return None
    (only,) = inner
    is_dataset = pairing.first_folder(only, pairing.IMAGE_FOLDERS) or folders.split_folders(only)
    return _unwrapped(only) or (only if is_dataset else None)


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
