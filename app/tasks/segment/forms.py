"""Detecting the format of a segmentation dataset, and finding its splits, masks and class names."""

import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from hornwork.core.errors import UserError
from hornwork.data import folders, splits
from hornwork.data.images import coco_files, exports
from hornwork.data.images.annotated import Annotations, Pair
from hornwork.data.images.layouts import IMAGES
from hornwork.tasks.segment import class_names, shapes
from hornwork.tasks.segment.class_names import Classes

_MASK_FOLDERS = ("masks", "mask", "labels", "annotations", "annot", "gt", "ground_truth")
_MASK_SUFFIX = r"[-_. ](masks?|labels?|gt|seg|segmentation)"
_MASKS = Annotations(_MASK_FOLDERS, "mask", IMAGES.among, "", _MASK_SUFFIX, may_lie_beside=True)
_VOC_MASKS = "segmentationclass"


class MaskFormat(NamedTuple):
    name: str
    dataset_format: splits.DatasetFormat
    # Takes the training pairs, and returns the classes that the dataset declares, if any.
    classes: Callable[[Sequence[Pair]], Classes | None]
    may_skip_ids: bool = False  # Its ids index an external class list, so some may be unused.


def find(data: str) -> MaskFormat:
    if Path(data).is_file():
        return _coco()
    root = folders.existing_folder(data)
    files = list(folders.names_under(root))
    images = [x.lower() for x in files if IMAGES.holds(x)]
    if voc := next((x for x in files if _VOC_MASKS in x.lower().split("/")), None):
        return _voc(root / voc[: voc.lower().index(f"{_VOC_MASKS}/")])
    in_folder = rf"(^|/|_|train|val|test)({'|'.join(_MASK_FOLDERS)})/"
    if any(re.search(rf"{in_folder}|{_MASK_SUFFIX}\.\w+$", x) for x in images):
        return MaskFormat("masks", _MASKS.layout, lambda _: class_names.listed_in(root))
    endings = exports.endings_named_as_images(files)
    if ".json" in endings:
        return _labelme()
    if ".txt" in endings:
        return _yolo(root)
    if coco_files.json_files(root):
        return _coco()
    raise UserError(
        f"{root} needs the folders images and masks, or an export as Pascal VOC, COCO, LabelMe or "
        "YOLO polygons with its images."
    )


def _shape_classes(declared: Sequence[str], pairs: Sequence[Pair]) -> Classes:
    used = {name for pair in pairs for name, _ in pair.shapes.regions}
    others = sorted(used - {*declared}, key=lambda x: (len(x) * x.isdecimal(), x))
    names = dict.fromkeys([shapes.BACKGROUND, *declared, *others])
    names.pop(shapes.NO_LABEL, None)
    return Classes(class_names=class_names.checked(pairs[0].annotation, list(names)))


def _coco() -> MaskFormat:
    read = functools.cache(shapes.read_coco)
    find = functools.partial(coco_files.find, challenge="instances")
    dataset_format = splits.DatasetFormat(find, lambda path: read(path)[0])
    return MaskFormat(
        "COCO segmentation", dataset_format, lambda x: _shape_classes(read(x[0].annotation)[1], x)
    )


def _with_shapes(
    dataset_format: splits.DatasetFormat, read: Callable[[Path], shapes.Shapes]
) -> splits.DatasetFormat:
    def files_in(split: object) -> list[Pair]:
        return [x._replace(shapes=read(x.annotation)) for x in dataset_format.files_in(split)]

    return dataset_format._replace(files_in=files_in)


def _labelme() -> MaskFormat:
    dataset_format = _with_shapes(exports.LABELME, shapes.read_labelme)
    return MaskFormat("LabelMe shapes", dataset_format, functools.partial(_shape_classes, ()))


def _yolo(root: Path) -> MaskFormat:
    names = list(map(shapes.class_name, _yolo_names(root)))
    dataset_format = _with_shapes(exports.yolo_format(root), lambda x: shapes.read_yolo(x, names))
    return MaskFormat("YOLO polygons", dataset_format, functools.partial(_shape_classes, names))


def _yolo_names(root: Path) -> list[str]:
    for path, settings in exports.yolo_settings(root):
        try:
            names = settings.get("names")
            if isinstance(names, dict):
                return [names[str(n)] for n in range(len(names))]
        except (AttributeError, KeyError):
            raise UserError(f"{path} must have `names`, numbered consecutively from 0.") from None
        if isinstance(names, list):
            return names
    listing = class_names.file_in(root, ("classes.txt", "obj.names"))
    return class_names.read_names(listing) if listing else []


def _voc(root: Path) -> MaskFormat:
    """Return the Pascal VOC format, which skips images that have no mask."""
    annotations = Annotations((_VOC_MASKS,), "mask", IMAGES.among, if_none="skip")
    sets = folders.subfolder(root, ("imagesets",))
    with_split_lists = exports.with_split_lists(
        annotations.layout, (sets and folders.subfolder(sets, ("segmentation",))) or root
    )
    dataset_format = splits.DatasetFormat(
        lambda _: with_split_lists.find(str(root)), with_split_lists.files_in
    )
    return MaskFormat(
        "Pascal VOC masks", dataset_format, functools.partial(class_names.of_voc, root), True
    )
