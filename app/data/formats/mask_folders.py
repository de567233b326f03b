"""Datasets whose labels are mask images: plain folders, Pascal VOC and Cityscapes."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from hornwork.core.errors import UserError
from hornwork.data import folders
from hornwork.data.formats import class_lists, pairing
from hornwork.data.formats.record import Classes, LabeledDataset
from hornwork.data.images.layouts import IMAGES

_FOLDERS = ("masks", "mask", "labels", "annotations", "annot", "ann_dir", "gt", "ground_truth")
_SUFFIX = r"[-_. ](masks?|labels?|gt|seg|segmentation)"
_MASK_PATH = re.compile(rf"(^|/|_|train|val|test)({'|'.join(_FOLDERS)})/", re.I)
_VOC_PATH = re.compile(r"(?i)(.*/|)(segmentationclass(?:png)?)/")
_CITYSCAPES_PATH = re.compile(r"(?i)(.*/|)gtfine/.*_gtfine_(label(?:train)?ids)\.png")
# The 19 classes that the benchmark scores (Cordts et al., 2016), with their values in labelIds.
_CITYSCAPES_CLASSES = {
    **{"road": 7, "sidewalk": 8, "building": 11, "wall": 12, "fence": 13, "pole": 17},
    **{"traffic light": 19, "traffic sign": 20, "vegetation": 21, "terrain": 22, "sky": 23},
    **{"person": 24, "rider": 25, "car": 26, "truck": 27, "bus": 28, "train": 31},
    **{"motorcycle": 32, "bicycle": 33},
}


def dataset(root: Path, files: Sequence[str]) -> LabeledDataset | None:
    """Return the dataset, or None if none of `files` under `root` is a mask."""
    images = list(filter(IMAGES.holds, files))
    if match := next(filter(None, map(_VOC_PATH.match, images)), None):
        return _voc(root / match[1], match[2].lower())
    if match := next(filter(None, map(_CITYSCAPES_PATH.match, images)), None):
        return _cityscapes(root / match[1], match[2].lower())
    stems = {Path(x).stem.lower() for x in images}
    annotated = (match[1] for x in stems if (match := re.fullmatch(f"(.*){_SUFFIX}", x)))
    if stems.isdisjoint(annotated) and not any(map(_MASK_PATH.search, images)):
        return None
    masks = pairing.Annotations(_FOLDERS, "mask", IMAGES.among, "", _SUFFIX, may_lie_beside=True)
    found = masks.dataset("images and masks", root, folders.subfolder(root, ("splits",)))
    return found._replace(mask_classes=lambda _: class_lists.listed_in(root))


def _voc(root: Path, mask_folder: str) -> LabeledDataset:
    masks = pairing.Annotations((mask_folder,), "mask", IMAGES.among, if_none="skip")
    sets = folders.subfolder(root, ("imagesets",))
    found = masks.dataset("Pascal VOC", root, sets and folders.subfolder(sets, ("segmentation",)))
    return found._replace(mask_classes=lambda x: class_lists.of_voc(root, x), may_skip_ids=True)


def _cityscapes(root: Path, kind: str) -> LabeledDataset:
    """`kind` is labelids, or labeltrainids, whose values are already the ids of the 19 classes."""
    suffix = f"_gtfine_{kind}"

    def among(files: list[Path]) -> list[Path]:
        return [x for x in files if x.stem.lower().endswith(suffix)]

    if not pairing.first_folder(root, pairing.IMAGE_FOLDERS):
        raise UserError(f"{root} has gtFine but no images. Move leftImg8bit into that folder.")
    found = pairing.Annotations(("gtfine",), "mask", among, "", suffix).dataset("Cityscapes", root)
    values = tuple(_CITYSCAPES_CLASSES.values()) if kind == "labelids" else ()
    found = pairing.parsed(found, lambda x: dataclasses.replace(x, mask_values=values))
    return found._replace(mask_classes=lambda _: Classes(class_names=list(_CITYSCAPES_CLASSES)))
