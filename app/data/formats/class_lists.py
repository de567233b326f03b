"""Reading the files that name the classes of masks and outlines."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from hornwork.core.errors import UserError
from hornwork.data import folders
from hornwork.data.formats.mask_values import IGNORED
from hornwork.data.formats.record import Classes, LabeledImage
from hornwork.data.images import decoding
from hornwork.data.tables.table_files import read_table
from hornwork.data.text.text_files import read_text

_VOC_NAMES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse "
    "motorbike person pottedplant sheep sofa train tvmonitor"
)
_LABELMAP_LINE = re.compile(r"(.+?): *(?:(\d+) *, *(\d+) *, *(\d+))? *(?::.*)?")


def file_in(root: Path, names: Collection[str]) -> Path | None:
    """Find a file with one of `names` in `root`, or else in its train or labels folder."""
    inner = [x for x in folders.subfolders(root) if x.name.lower() in ("train", "labels")]
    inner += root.glob("labels/train/")
    files = (x for folder in [root, *inner] for x in folders.children(folder))
    return next((x for x in files if x.name.lower() in names), None)


def checked(path: Path, names: list[str]) -> list[str]:
    if not 2 <= len(names) <= IGNORED:
        raise UserError(f"{path} names {len(names)} classes. It must name from 2 to {IGNORED}.")
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise UserError(f"{path} names {duplicates[0]!r} twice. Class names must be unique.")
    return names


def read_names(path: Path) -> list[str]:
    """Read one name per line. A line that starts with "# " is a comment."""
    lines = [line.strip() for line in read_text(path).strip().splitlines()]
    return [line for line in lines if line and not f"{line} ".startswith(("# ", "#label:"))]


def read_colors(path: Path) -> Classes:
    names, colors = [], []
    for line, (name, *values) in read_table(path, ("name", "r", "g", "b")):
        values = [x.removesuffix(".0") for x in values]
        if not name or not all(x.isdecimal() and int(x) < 256 for x in values):
            raise UserError(
                f"{path}, line {line}: expected name,r,g,b with whole numbers from 0 to 255, "
                f"not {[name, *values]}."
            )
        if (color := list(map(int, values))) in colors:
            raise UserError(f"{path}, line {line}: another class has the color {color}.")
        names.append(name)
        colors.append(color)
    return Classes(class_names=checked(path, names), colors=colors)


def listed_in(root: Path) -> Classes | None:
    """Read the classes from the first file that lists them, or return None.

    The files are classes.txt (from id 0), LabelMe's class_names.txt, Roboflow's _classes.csv and
    CVAT's labelmap.txt.
    """
    if path := file_in(root, ("classes.txt", "class_names.txt")):
        names = [x for x in read_names(path) if x != "__ignore__"]
        return Classes(class_names=checked(path, ["background"] * (len(names) == 1) + names))
    if path := file_in(root, ("_classes.csv",)):
        rows = {value: name for _, (value, name) in read_table(path, ("pixel value", "class"))}
        if not all(x.isdecimal() and int(x) < IGNORED for x in rows):
            raise UserError(f"{path} must have pixel values from 0 to {IGNORED - 1}.")
        ids = map(str, range(max(map(int, rows), default=0) + 1))
        return Classes(class_names=checked(path, [rows.get(x, x) for x in ids]))
    return _read_labelmap(path) if (path := file_in(root, ("labelmap.txt",))) else None


def _read_labelmap(path: Path) -> Classes:
    lines = read_names(path)
    if bad := [x for x in lines if not _LABELMAP_LINE.fullmatch(x)]:
        raise UserError(f"{path}: expected lines such as road:128,64,128::, not {bad[0]!r}.")
    rows = [match.groups() for match in map(_LABELMAP_LINE.fullmatch, lines) if match]
    rows.sort(key=lambda row: row[0] != "background")  # CVAT sorts them alphabetically.
    colors = [list(map(int, x)) if x[0] else _voc_color(n) for n, (_, *x) in enumerate(rows)]
    if duplicates := [x for x in colors if colors.count(x) > 1]:
        raise UserError(f"{path}: two classes have the color {duplicates[0]}.")
    return Classes(class_names=checked(path, [row[0] for row in rows]), colors=colors)


def _voc_color(index: int) -> list[int]:
    """Return Pascal VOC's color for an id, whose bits fill red, green and blue from the top."""
    return [
        sum((index >> (3 * n + channel) & 1) << (7 - n) for n in range(3)) for channel in range(3)
    ]


def of_voc(root: Path, records: Sequence[LabeledImage]) -> Classes | None:
    """Return a VOC dataset's classes. The standard 21 apply only in a folder such as VOC2012."""
    classes = listed_in(root)
    if classes is None and re.fullmatch(r"voc20\d\d", root.name.lower()):
        classes = Classes(class_names=_VOC_NAMES.split())
    with decoding.opened_path(records[0].annotation) as mask:
        is_colored = mask.mode not in ("L", "I", "I;16")
        is_rgb = mask.mode in ("RGB", "RGBA")
    if classes and not is_colored:
        classes.pop("colors", None)
    if classes and is_rgb and "colors" not in classes:
        classes["colors"] = list(map(_voc_color, range(len(classes["class_names"]))))
    return classes
