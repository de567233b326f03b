"""Pictures of boxes."""

from collections.abc import Iterable, Mapping

import numpy as np
from PIL import Image, ImageDraw

from hornwork.report.sections import Section, cards, picture

RIGHT, WRONG, LABELLED, IGNORED = "#1b8a5a", "#d1402f", "#1d5ea8", "#999999"


def outlined(pixels: np.ndarray, corners_by_color: Mapping[str, np.ndarray]) -> Image.Image:
    image = Image.fromarray(pixels)
    pen, width = ImageDraw.Draw(image), max(max(image.size) // 350, 1)
    for color, boxes in corners_by_color.items():
        for corners in boxes:
            pen.line([*corners.ravel().tolist(), *corners[0].tolist()], color, width)
    return image


def comparisons(examples: Iterable[tuple[str, Image.Image, np.ndarray, Image.Image]]) -> Section:
    """Each example is a name, the labelled boxes, the probabilities and the boxes found."""
    rows = [
        cards(
            [
                picture(labelled, name),
                picture(Image.fromarray(np.round(255 * chances).astype(np.uint8)), "probability"),
                picture(found, "found"),
            ]
        )
        for name, labelled, chances, found in examples
    ]
    note = "Labels are blue. A box is green if it matches one, red if not, and grey if ignored."
    return Section("Boxes", note, "".join(rows))
