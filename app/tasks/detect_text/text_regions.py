"""From boxes of text to the maps of Differentiable Binarization, and back.

Coordinates are those of pixels' edges, so the first pixel's centre is at (½, ½).
"""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np

from hornwork.core import extras
from hornwork.tasks.detect_text.icdar import Quads

# The channels of a target, which is uint8 with 255 for 1.
CORE, CORE_MASK, CLOSENESS, BAND_MASK = range(4)


class Found(NamedTuple):
    corners: np.ndarray  # (boxes, 4, 2)
    scores: np.ndarray


def _shapely() -> Any:
    return extras.require("shapely", "ocr", "Finding text")


def polygons(corners: np.ndarray) -> np.ndarray:
    """Hulls, so that the order of the corners does not matter."""
    shapely = _shapely()
    return shapely.convex_hull(shapely.multipoints(corners))


def draw_target(quads: Quads, height: int, width: int, shrink_ratio: float) -> np.ndarray:
    """A box's core is the box less a margin of area · (1 − ratio²) / perimeter.

    Its band reaches that far outside, and closeness falls from 1 on its edge to 0 at that distance.
    """
    shapely = _shapely()
    target = np.zeros((height, width, 4), np.uint8)
    target[..., CORE_MASK] = 255
    for polygon, is_ignored in zip(polygons(quads.corners), quads.is_ignored, strict=True):
        if not polygon.area:
            continue
        margin = polygon.area * (1 - shrink_ratio**2) / polygon.length
        bounds = np.add(polygon.bounds, [-margin, -margin, margin + 1, margin + 1])
        left, top, right, bottom = bounds.clip(0, [width, height] * 2).astype(int)
        window, (y, x) = target[top:bottom, left:right], np.mgrid[top:bottom, left:right] + 0.5
        is_inside = shapely.contains_xy(polygon, x, y)
        distance = shapely.distance(polygon.exterior, shapely.points(x, y))
        is_core = is_inside & (distance >= margin)
        if is_ignored or not is_core.any():
            window[is_inside, CORE_MASK] = 0
            continue
        window[is_core, CORE] = 255
        window[is_inside | (distance < margin), BAND_MASK] = 255
        closeness = np.round(255 * (1 - distance / margin).clip(0)).astype(np.uint8)
        window[..., CLOSENESS] = np.maximum(window[..., CLOSENESS], closeness)
    return target


def _margin(length: float, thickness: float, shrink_ratio: float) -> float:
    """What was taken from the rectangle whose core this is.

    The paper grows a core by 1.5 · area / perimeter, which leaves a long line half as thick.
    """
    k = 1 - shrink_ratio**2
    a, b, c = 8 - 4 * k, 2 * (length + thickness) * (1 - k), -k * length * thickness
    return (math.sqrt(b * b - 4 * a * c) - b) / (2 * a)


def find_boxes(
    probabilities: np.ndarray, threshold: float, least_score: float, shrink_ratio: float
) -> Found:
    """A turned rectangle for each core, from the top down. Its score is its mean probability."""
    is_core = (probabilities > threshold).astype(np.uint8)
    _, ids, statistics, _ = cv2.connectedComponentsWithStats(is_core, connectivity=4)
    corners, scores = [], []
    for number, (left, top, width, height, area) in enumerate(statistics[1:], 1):
        y, x = np.nonzero(ids[top : top + height, left : left + width] == number)
        y, x = y + top, x + left
        if (score := probabilities[y, x].mean()) < least_score:
            continue
        center, sides, angle = cv2.minAreaRect(np.stack([x, y], 1).astype(np.float32) + 0.5)
        # A ragged edge would thicken the enclosing rectangle, and the margin multiplies that.
        length = max(sides) + 1
        size = np.array([length, area / length])[:: 1 if sides[0] >= sides[1] else -1]
        size += 2 * _margin(length, area / length, shrink_ratio)
        corners.append(_clockwise(cv2.boxPoints((center, size.tolist(), angle))))
        scores.append(score)
    return Found(np.reshape(corners, (-1, 4, 2)), np.array(scores))


def _clockwise(corners: np.ndarray) -> np.ndarray:
    """From the top left. OpenCV's order is clockwise, but starts at any corner."""
    return np.roll(corners, -corners.sum(axis=1).argmin(), axis=0)


def match(found: Found, quads: Quads, least_iou: float = 0.5) -> tuple[np.ndarray, np.ndarray]:
    """Which found boxes have a labelled one to themselves, and which count at all.

    As at ICDAR 2015, one that lies mostly in an ignored box does not count.
    """
    shapely = _shapely()
    ours, theirs = polygons(found.corners), polygons(quads.corners)
    rows, columns = shapely.STRtree(theirs).query(ours)
    shared = shapely.area(shapely.intersection(ours[rows], theirs[columns]))
    own_area, is_ignored = shapely.area(ours[rows]), quads.is_ignored[columns]
    ious = shared / (own_area + shapely.area(theirs[columns]) - shared)
    is_counted, is_right = np.ones(len(ours), bool), np.zeros(len(ours), bool)
    is_counted[rows[is_ignored & (shared > own_area / 2)]] = False
    is_free = ~quads.is_ignored
    for pair in np.argsort(-ious, kind="stable"):
        row, column = rows[pair], columns[pair]
        if ious[pair] > least_iou and is_counted[row] and is_free[column] and not is_right[row]:
            is_right[row], is_free[column] = True, False
    return is_right, is_counted
