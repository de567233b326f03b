"""Pairing images with annotation files of the same name, and finding their splits."""

import functools
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.data import folders, splits
from hornwork.data.formats.file_index import normalized, tails
from hornwork.data.formats.record import LabeledDataset, LabeledImage
from hornwork.data.images.layouts import IMAGES
from hornwork.data.text.text_files import lines_of

IMAGE_FOLDERS = ("images", "jpegimages", "image", "imgs", "img", "img_dir", "leftimg8bit", "data")


def ending_in(*endings: str) -> Callable[[list[Path]], list[Path]]:
    return lambda files: [x for x in files if x.suffix.lower() in endings and x.stem != "classes"]


def endings_named_as_images(files: Sequence[str]) -> set[str]:
    stems = {Path(x).stem.lower() for x in files if IMAGES.holds(x)}
    return {Path(x).suffix.lower() for x in files if Path(x).stem.lower() in stems}


def first_folder(root: Path, names: Iterable[str]) -> Path | None:
    present = {x.name.lower() for x in folders.children(root) if x.is_dir()}
    return next((folders.subfolder(root, (x,)) for x in names if x in present), None)


class Annotations(NamedTuple):
    """A kind of annotation, and how to find its files.

    Attributes:
        folders: the possible names of the annotation folder, the likeliest first.
        prefix: optional text before the image's name in an annotation's file name.
        suffix: a regular expression for optional text after the name that the two files share.
        may_lie_beside: whether annotations may be in the image folder. Annotations that are
            themselves images then need the suffix.
        if_none: "refuse" an unannotated image, "skip" it, or "keep" it with an empty path.
    """

    folders: tuple[str, ...]
    noun: str
    among: Callable[[list[Path]], list[Path]]
    prefix: str = ""
    suffix: str = "(?!)"
    may_lie_beside: bool = False
    if_none: str = "refuse"

    @property
    def dataset_format(self) -> splits.DatasetFormat:
        return splits.DatasetFormat(lambda x: self.find(folders.existing_folder(x)), self.pairs)

    def dataset(self, format_name: str, root: Path, lists: Path | None = None) -> LabeledDataset:
        """Return the dataset, split by its folders, or else by train.txt and val.txt in `lists`."""
        by_folders, pairs = self.find(root), functools.cache(self.pairs)

        def listing(words: Collection[str]) -> Path | None:
            files = ending_in(".txt")(folders.children(lists or root))
            return next((x for x in files if x.stem.lower() in words and lines_of(x, "")), None)

        listings = splits.find(listing)
        if listings.training and any(root.glob("obj_*_data")):  # Darknet's lists give its splits.
            by_folders = splits.Splits(self._folder_pair(root), None)
        if by_folders.validation or not listings.training:
            return LabeledDataset(format_name, by_folders, pairs)
        return LabeledDataset(
            format_name, listings, lambda x: _listed(x, pairs(by_folders.training))
        )

    def find(self, root: Path) -> splits.Splits[tuple[Path, Path]]:
        """Find each split's (images, annotations) folders, as in train/images or images/train."""

        def split_first(words: Collection[str]) -> tuple[Path, Path] | None:
            image_dir, annotation_dir = (
                first_folder(root, [f"{y}{z}{x}" for x in names for y in words for z in ("_", "")])
                for names in (IMAGE_FOLDERS, self.folders)
            )
            if annotation_dir and image_dir:  # As in train_images and train_masks.
                return image_dir, annotation_dir
            if (folder := folders.split_folder(root, words)) and annotation_dir:
                return None if folder == annotation_dir else (folder, annotation_dir)
            return self._folder_pair(folder) if folder else None

        if not folders.subfolder(root, ("images",)) and any(split_dirs := splits.find(split_first)):
            return split_dirs
        image_dir, annotation_dir = self._folder_pair(root)

        def split_last(words: Collection[str]) -> tuple[Path, Path] | None:
            if not (folder := folders.split_folder(image_dir, words)):
                return None
            return folder, folders.split_folder(annotation_dir, words) or annotation_dir

        return splits.find(split_last, whole=(image_dir, annotation_dir))

    def _folder_pair(self, root: Path) -> tuple[Path, Path]:
        image_dir, annotation_dir = (first_folder(root, x) for x in (IMAGE_FOLDERS, self.folders))
        if not (self.may_lie_beside or (image_dir and annotation_dir)):
            raise UserError(f"{root} needs the folders images and {self.folders[0]}.")
        return image_dir or root, annotation_dir or image_dir or root

    def pairs(self, split: tuple[Path, Path]) -> list[LabeledImage]:
        image_dir, annotation_dir = split
        images, files = folders.files_under(image_dir), folders.files_under(annotation_dir)
        if annotation_dir.is_relative_to(image_dir):
            is_beside = annotation_dir == image_dir
            files = self.among([x for x in files if not is_beside or self._may_annotate(x)])
            images = [x for x in sorted({*images} - {*files}) if not x.stem.endswith("_overlay")]
        else:
            files = self.among(files)
        if not (by_key := self._by_key(image_dir, IMAGES.among(images))):
            raise UserError(f"{image_dir} holds no images.")
        annotations = self._by_key(annotation_dir, files, by_key)
        missing = sorted(by_key.keys() - annotations.keys())
        if missing and (self.if_none == "refuse" or len(missing) == len(by_key)):
            raise UserError(
                f"{by_key[missing[0]]} has no {self.noun} of the same name in {annotation_dir}."
            )
        if missing:
            verb = "Not using" if self.if_none == "skip" else "Using as background"
            first = by_key[missing[0]]
            logger.info(f"{verb} {len(missing):,} image(s) with no {self.noun}, such as {first}.")
        if orphans := [annotations[key] for key in sorted(annotations.keys() - by_key.keys())]:
            logger.info(
                f"Not using {len(orphans):,} {self.noun}(s) without an image, such as {orphans[0]}."
            )
        kept = enumerate((x for x in by_key if x in annotations or self.if_none == "keep"), 1)
        return [LabeledImage(x, by_key[x], annotations.get(x, Path()), n) for n, x in kept]

    def _may_annotate(self, path: Path) -> bool:
        return not IMAGES.holds(path) or bool(re.search(f"{self.suffix}$", path.stem.casefold()))

    def _by_key(
        self, folder: Path, paths: list[Path], images: Collection[str] = ()
    ) -> dict[str, Path]:
        found: dict[str, Path] = {}
        for path in paths:
            stem = path.stem.casefold().removeprefix(self.prefix).removesuffix("_leftimg8bit")
            key = normalized((path.relative_to(folder).parent / stem).as_posix())
            if key not in images and (bare := re.sub(f"{self.suffix}$", "", key)) in images:
                key = bare
            if (other := found.setdefault(key, path)) != path:
                raise UserError(f"{other} and {path} have the same name. Remove or rename one.")
        return dict(sorted(found.items()))


def _listed(listing: Path, records: Sequence[LabeledImage]) -> list[LabeledImage]:
    """Return the records that `listing` names. A line may also name the image's mask."""
    by_name = {x.key.rpartition("/")[2]: x for x in records} | {x.key: x for x in records}
    found = {}
    for line in lines_of(listing, ""):
        path = normalized(re.sub(r"(?i)\.(jpe?g|png|bmp|tiff?|webp)\s.*", "", line))
        path = path.rpartition(".")[0] if IMAGES.holds(path) else path
        if (record := next(filter(None, map(by_name.get, tails(path))), None)) is None:
            raise UserError(f"{listing} names {line!r}, which has no image or no labels.")
        found[record.key] = record
    return list(found.values())


def parsed(
    dataset: LabeledDataset, parse: Callable[[LabeledImage], LabeledImage]
) -> LabeledDataset:
    """Return the dataset with `parse` applied to each record."""
    return dataset._replace(read=lambda split: list(map(parse, dataset.read(split))))
