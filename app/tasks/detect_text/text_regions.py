"""Conversion between text boxes and the maps of Differentiable Binarization.

Coordinates refer to pixel edges, so the first pixel's center is at (½, ½).
"""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np

from hornwork.core import extras
from hornwork.tasks.detect_text.icdar import Quads

# The channels of a target. Targets are uint8, and 255 stands for 1.
CORE, CORE_MASK, CLOSENESS, BAND_MASK = range(4)
_IOU_THRESHOLD = 0.5


class Detections(NamedTuple):
    corners: np.ndarray  # (boxes, 4, 2)
    scores: np.ndarray


def _shapely() -> Any:
    return extras.require("shapely", "ocr", "Finding text")


def polygons(corners: np.ndarray) -> np.ndarray:
    """Return the convex hulls of boxes, so that the order of the corners does not matter."""
    shapely = _shapely()
    return shapely.convex_hull(shapely.multipoints(corners))


def draw_target(quads: Quads, height: int, width: int, shrink_ratio: float) -> np.ndarray:
    """Return the target maps (height, width, 4) for the boxes of one image.

    A box's core is the box shrunk by a margin of area · (1 − ratio²) / perimeter. Its band is the
    box grown by that margin. Closeness falls from 1 on the box's edge to 0 one margin away.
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
    """Return the margin by which a rectangle was shrunk to give a core of this size.

    The paper instead grows a core by 1.5 · area / perimeter, which recovers only half the thickness
    of a long line.
    """
    k = 1 - shrink_ratio**2
    a, b, c = 8 - 4 * k, 2 * (length + thickness) * (1 - k), -k * length * thickness
    return (math.sqrt(b * b - 4 * a * c) - b) / (2 * a)


def find_boxes(
    probabilities: np.ndarray, threshold: float, min_score: float, shrink_ratio: float
) -> Detections:
    """Return a rotated rectangle for each core, top to bottom, scored by its mean probability."""
    is_core = (probabilities > threshold).astype(np.uint8)
    _, ids, statistics, _ = cv2.connectedComponentsWithStats(is_core, connectivity=4)
    corners, scores = [], []
    for number, (left, top, width, height, area) in enumerate(statistics[1:], 1):
        y, x = np.nonzero(ids[top : top + height, left : left + width] == number)
        y, x = y + top, x + left
        if (score := probabilities[y, x].mean()) < min_score:
            continue
        center, sides, angle = cv2.minAreaRect(np.stack([x, y], 1).astype(np.float32) + 0.5)
        # Take the thickness from the area. A ragged edge thickens the enclosing rectangle, and
        # the margin would magnify that error.
        length = max(sides) + 1
        size = np.array([length, area / length])[:: 1 if sides[0] >= sides[1] else -1]
        size += 2 * _margin(length, area / length, shrink_ratio)
        corners.append(_clockwise(cv2.boxPoints((center, size.tolist(), angle))))
        scores.append(score)
    return Detections(np.reshape(corners, (-1, 4, 2)), np.array(scores))


def _clockwise(corners: np.ndarray) -> np.ndarray:
    """Start the corners at the top left. OpenCV's order is clockwise, but starts anywhere."""
    return np.roll(corners, -corners.sum(axis=1).argmin(), axis=0)


def match(detections: Detections, quads: Quads) -> tuple[np.ndarray, np.ndarray]:
    """Return which detections match a ground truth box one to one, and which are counted.

    As in ICDAR 2015, a detection that lies mostly inside an ignored box is not counted.
    """
    shapely = _shapely()
    predicted, truth = polygons(detections.corners), polygons(quads.corners)
    rows, columns = shapely.STRtree(truth).query(predicted)
    overlap = shapely.area(shapely.intersection(predicted[rows], truth[columns]))
    predicted_area, is_ignored = shapely.area(predicted[rows]), quads.is_ignored[columns]
    ious = overlap / (predicted_area + shapely.area(truth[columns]) - overlap)
    is_counted, is_matched = np.ones(len(predicted), bool), np.zeros(len(predicted), bool)
    is_counted[rows[is_ignored & (overlap > predicted_area / 2)]] = False
    is_free = ~quads.is_ignored
    for pair in np.argsort(-ious, kind="stable"):
        row, column = rows[pair], columns[pair]
        is_available = is_counted[row] and is_free[column] and not is_matched[row]
        if is_available and ious[pair] > _IOU_THRESHOLD:
            is_matched[row], is_free[column] = True, False
    return is_matched, is_counted
