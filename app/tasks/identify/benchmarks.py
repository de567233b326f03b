"""Re-identification benchmarks as they are shipped: Market-1501, DukeMTMC-reID, MSMT17 and VeRi."""

import re
from collections.abc import Sequence
from pathlib import Path

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.data import folders, splits
from hornwork.data.entries import Entry
from hornwork.data.formats.labeled_files import Listed
from hornwork.data.images.layouts import IMAGES
from hornwork.data.tables import table_files
from hornwork.data.text import text_files
from hornwork.tasks.options.images import LabeledImages
from hornwork.tasks.shared import labeled_images

# Market-1501 (Zheng et al., 2015) and similar datasets name files by identity, then camera.
_PERSON_AND_CAMERA = re.compile(r"(-?\d+)_c(\d+)", re.IGNORECASE)
_JUNK, _DISTRACTOR = "-1", "0000"
_TRAIN = ("bounding_box_train", "image_train", *splits.TRAIN)
_QUERY = ("query", "image_query")
_GALLERY = ("bounding_box_test", "image_test", "gallery")


def dataset_format(task: LabeledImages) -> splits.DatasetFormat:
    """Return the format of identities: a benchmark's folders, or any format of labeled images."""
    other = labeled_images.dataset_format(task)

    def find(data: str) -> splits.Splits:
        may_be_benchmark = Path(data).is_dir() and not task.labels
        return (may_be_benchmark and _find(Path(data))) or other.find(data)

    return splits.DatasetFormat(find, other.files_in)


def _find(root: Path) -> splits.Splits[Listed] | None:
    base = folders.unwrapped(root, IMAGES)
    training = folders.subfolder(base, _TRAIN) or base
    if training == base and any(folders.holding(base, IMAGES)):
        return None
    first = next(filter(IMAGES.holds, folders.names_under(training)), "")
    if not _PERSON_AND_CAMERA.match(first) or "/" in first:
        return None
    query = folders.subfolder(base, _QUERY)
    # Where no folder has a benchmark's name, a table may label these files otherwise.
    is_named = query or training.name.lower() in _TRAIN[:2]
    endings = set(table_files.ENDINGS) - {".txt"}
    if not is_named and any(text_files.files_in(x, endings) for x in (root, training)):
        return None
    logger.info(f"Reading the identities of {training} from its file names, as in Market-1501.")
    gallery = folders.subfolder(base, _GALLERY) or folders.subfolder(base, splits.TEST)
    validation = None
    if folder := folders.subfolder(base, splits.VALIDATION):
        validation = Listed(_people(folder))
    elif query and gallery:
        logger.info(f"Validating on the queries in {query}, against the gallery in {gallery}.")
        validation = Listed([*_people(query), *_list(gallery)])
    return splits.Splits(Listed(_people(training)), validation)


def _list(folder: Path) -> list[Entry]:
    return without_junk(named(folders.list_under(folder, folder, IMAGES)), folder)


def _people(folder: Path) -> list[Entry]:
    """List the images of people. Distractors show no one, and so belong only in a gallery."""
    entries = _list(folder)
    if distractors := sum(x.class_name == _DISTRACTOR for x in entries):
        logger.info(f"Not using the {distractors:,} distractor(s) {_DISTRACTOR} of {folder}.")
    return [x for x in entries if x.class_name != _DISTRACTOR]


def name_parts(entry: Entry) -> Sequence[str]:
    """Return the identity and the camera in a file's name, or nothing."""
    return match.groups() if (match := _PERSON_AND_CAMERA.match(Path(entry.name).name)) else ()


def named(entries: Sequence[Entry]) -> list[Entry]:
    """Return the entries with the identities in their file names."""
    if nameless := [x.name for x in entries if not name_parts(x)]:
        raise UserError(
            f"{nameless[0]} has no identity. Put it in an identity's folder, or name it as "
            "in Market-1501: 0001_c1s1_001051_00.jpg."
        )
    return [x._replace(class_name=name_parts(x)[0]) for x in entries]


def without_junk(entries: Sequence[Entry], path: Path) -> list[Entry]:
    if not (entries := [x for x in entries if not (x.class_name == _JUNK and name_parts(x))]):
        raise UserError(f"{path} has only junk images, with the identity {_JUNK}.")
    return entries


def is_query(entry: Entry) -> bool:
    return Path(entry.name).parent.name.lower() in _QUERY and entry.class_name in name_parts(entry)
