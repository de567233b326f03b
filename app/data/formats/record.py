"""The record of one labeled image, into which every labeling tool's format is parsed.

Coordinates are in pixels of the upright image, with x across and y down.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np

from hornwork.core.errors import UserError
from hornwork.data import splits

BACKGROUND, NO_LABEL = "background", "__ignore__"
_MALFORMED = (ValueError, TypeError, AttributeError, IndexError, OverflowError, RecursionError)
_CIRCLE = np.exp(np.linspace(0, 2j * np.pi, 64, endpoint=False))


class Category(NamedTuple):
    name: str
    id: int | str = 1  # As the file numbers it.
    keypoint_names: tuple[str, ...] = ()
    skeleton: tuple[tuple[int, int], ...] = ()  # Pairs of keypoints, counted from 0.


class Bitmap(NamedTuple):
    corner: tuple[int, int]
    png: bytes  # Nonzero inside the object.


class Shape(NamedTuple):
    """One labeled object.

    Attributes:
        where: its file and position, for messages.
        regions: its area, as polygons (points, 2), COCO run-length masks or `Bitmap`s.
        box: x, y, width and height.
        keypoints: (keypoints, 3): x, y, and 0 if unlabeled, 1 if hidden or 2 if visible.
        area: the area that the file states, or 0.
        layer: the stacking order that the file states. Higher layers lie on top.
    """

    category: Category
    where: str
    regions: Sequence[Any] = ()
    box: np.ndarray | None = None
    keypoints: np.ndarray = np.zeros((0, 3))
    area: float = 0
    is_crowd: bool = False
    layer: int = 0


@dataclasses.dataclass(frozen=True)
class LabeledImage:
    """An image and its labels.

    Attributes:
        key: identifies the image within its split, even if the folder is moved.
        annotation: the file that labels it.
        shapes: its objects, or None if `annotation` is a mask or is parsed elsewhere.
        categories: all that the dataset declares, in order. LabelMe declares none.
        size: the width and height that the annotation states.
        is_normalized: whether coordinates are still fractions of the image's sides.
        mask_values: the value of each class in the mask, if that is not the class's id.
    """

    key: str
    image: Path
    annotation: Path
    id: int | str = 0
    shapes: Sequence[Shape] | None = dataclasses.field(default=None, compare=False)
    categories: Sequence[Category] = dataclasses.field(default=(), compare=False)
    size: tuple[int, int] | None = None
    is_normalized: bool = False
    mask_values: tuple[int, ...] = ()


class Classes(TypedDict):
    """The classes of a segmentation dataset, and how its masks show them."""

    class_names: list[str]
    colors: NotRequired[list[list[int]]]  # Only if the masks are read by color.
    is_binary: NotRequired[bool]  # Only if the masks are black and white.


class LabeledDataset(NamedTuple):
    """A dataset whose format is known. `read` parses one of its `splits`.

    Attributes:
        mask_classes: takes the training records, and returns the classes declared for masks.
        may_skip_ids: whether the masks' ids index an outside list, so that some may be unused.
    """

    format_name: str
    splits: splits.Splits
    read: Callable[[Any], Sequence[LabeledImage]]
    mask_classes: Callable[[Sequence[LabeledImage]], Classes | None] = lambda records: None
    may_skip_ids: bool = False


@contextlib.contextmanager
def parsing(path: Path, format_name: str) -> Iterator[None]:
    """Report the errors raised in the block as those of a malformed file."""
    try:
        yield
    except UserError:
        raise
    except KeyError as error:
        raise UserError(f"{path} is not a {format_name} file: {error} is missing.") from None
    except _MALFORMED as error:
        raise UserError(f"{path} is not a {format_name} file: {error}.") from None


def id_of(value: Any) -> str:
    """Normalize an id, which tools write as 7, 7.0 or "7", even within one file."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def name_of(label: Any) -> str:
    if isinstance(label, dict | list) or label is None or not (name := str(label).strip()):
        raise ValueError(f"a class or keypoint has no name: its label is {label!r}")
    return BACKGROUND if name.strip("_").lower() == BACKGROUND else name


def in_order(names: Iterable[str]) -> list[str]:
    """Sort names alphabetically, followed by those that are numbers, with 2 before 10."""
    return sorted(names, key=lambda x: (len(x) * x.isdecimal(), x))


def stated_size(width: Any, height: Any) -> tuple[int, int] | None:
    return (int(width), int(height)) if width and height else None


def points_of(values: Any) -> np.ndarray:
    return np.array(values, float).reshape(-1, 2)


def box_around(points: np.ndarray) -> np.ndarray:
    return np.concatenate([points.min(axis=0), np.ptp(points, axis=0)])


def corners_of(box: np.ndarray) -> np.ndarray:
    return box[:2] + box[2:] * np.array([(0, 0), (1, 0), (1, 1), (0, 1)])


def ellipse(center: Iterable[float], radii: Sequence[float], degrees: float = 0) -> np.ndarray:
    rim = (radii[0] * _CIRCLE.real + 1j * radii[1] * _CIRCLE.imag) * np.exp(
        1j * np.radians(degrees)
    )
    return np.stack([rim.real, rim.imag], axis=1) + list(center)


def join_groups(shapes: Iterable[tuple[str, Shape]]) -> list[Shape]:
    """Make one instance of the keypoints and the box that share a group id."""
    groups: dict[str, list[Shape]] = {}
    for group, shape in shapes:
        groups.setdefault(group, []).append(shape)
    joined = []
    for group, members in groups.items():
        posed = [x for x in members if len(x.keypoints)]
        boxes = [x for x in members if x.box is not None]
        others = [x for x in members if not len(x.keypoints)]
        # A lone rectangle is the keypoints' box and no area, except among ungrouped outlines.
        is_framed = bool(posed) and len(boxes) == 1 and not (group == id_of(None) and others[1:])
        joined += [x for x in others if not (is_framed and x.box is not None)]
        if posed:
            names = tuple(name for x in posed for name in x.category.keypoint_names)
            category = (boxes or posed)[0].category._replace(keypoint_names=names)
            box = np.concatenate([x.box for x in boxes]) if boxes else None
            keypoints = np.concatenate([x.keypoints for x in posed])
            joined.append(Shape(category, posed[0].where, box=box, keypoints=keypoints))
    return joined
