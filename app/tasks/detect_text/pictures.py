"""Pictures of text boxes."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw

from hornwork.data.images.annotated import AnnotatedSet
from hornwork.report import previews
from hornwork.report.sections import cards, picture
from hornwork.tasks.detect_text.icdar import Quads
from hornwork.tasks.detect_text.text_regions import Detections, match

RIGHT, WRONG, LABELED, IGNORED = "#1b8a5a", "#d1402f", "#1d5ea8", "#999999"


def outlined(pixels: np.ndarray, corners_by_color: Mapping[str, np.ndarray]) -> Image.Image:
    image = Image.fromarray(pixels)
    pen, width = ImageDraw.Draw(image), max(max(image.size) // 350, 1)
    for color, boxes in corners_by_color.items():
        for corners in boxes:
            pen.line([*corners.ravel().tolist(), *corners[0].tolist()], color, width)
    return image


def _by_color(quads: Quads) -> dict[str, np.ndarray]:
    return {LABELED: quads.corners[~quads.is_ignored], IGNORED: quads.corners[quads.is_ignored]}


def labeled(examples: AnnotatedSet[Quads]) -> str:
    def draw(row: int) -> list[tuple[Image.Image, str]]:
        row, (pixels, _) = examples.cache.at(examples.items, row)
        return [
            (outlined(pixels, _by_color(examples.summaries[row])), examples.items[row].image.name)
        ]

    return previews.pictures(examples, draw)


def comparison(
    name: str, pixels: np.ndarray, quads: Quads, probabilities: np.ndarray, detections: Detections
) -> str:
    """Show the ground truth boxes, the probability map and the detected boxes side by side."""
    is_matched, is_counted = match(detections, quads)
    kinds = {RIGHT: is_matched, WRONG: is_counted & ~is_matched, IGNORED: ~is_counted}
    boxes = {color: detections.corners[is_of_kind] for color, is_of_kind in kinds.items()}
    gray = Image.fromarray(np.round(255 * probabilities).astype(np.uint8))
    images = outlined(pixels, _by_color(quads)), gray, outlined(pixels, boxes)
    return cards(map(picture, images, (name, "text probability", "detected")))
