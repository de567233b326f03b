"""Pictures of keypoints."""

import matplotlib
import numpy as np
from PIL import Image, ImageDraw

from hornwork.report.sections import Section, cards, picture, spaced, table
from hornwork.tasks.keypoints.coco import Category
from hornwork.tasks.keypoints.poses import PoseSet

_SHOWN = 8
_CLOSE_UP_SIDE = 384


def draw(pixels: np.ndarray, poses: np.ndarray, skeleton: list[list[int]]) -> Image.Image:
    """The image with those keypoints of `poses` (count, joints, 3) whose last value is above 0."""
    image = Image.fromarray(pixels)
    pen, width = ImageDraw.Draw(image), max(round(max(image.size) / 130), 1)
    colors = matplotlib.colormaps["turbo"](np.linspace(0.05, 0.95, poses.shape[1]), bytes=True)
    for pose in poses:
        for link in skeleton:
            if (pose[link, 2] > 0).all():
                pen.line(pose[link, :2].ravel().tolist(), tuple(colors[link[0]].tolist()), width)
        for (x, y, score), color in zip(pose.tolist(), colors.tolist(), strict=True):
            if score > 0:
                pen.circle((x, y), 1.5 * width, tuple(color))
    return image


def sections(
    examples: PoseSet,
    found: np.ndarray,
    right: np.ndarray,
    labelled: np.ndarray,
    category: Category,
) -> list[Section]:
    totals = zip(category["keypoint_names"], right.sum(axis=0), labelled.sum(axis=0), strict=True)
    by_joint = table(
        ["keypoint", "pck", "labelled"],
        [(name, f"{x / n:.3f}" if n else "–", n) for name, x, n in totals],
    )
    order = np.argsort(-right.sum(axis=1) / labelled.sum(axis=1), kind="stable")
    figures = []
    for row in order[spaced(len(order), _SHOWN)]:
        (pixels,), (box,), (truth,) = examples.arrays([row])
        result = f"prediction: {right[row].sum()} of {labelled[row].sum()} right"
        name = examples.labelled[row].photo.path.name
        for pose, caption in [(truth, f"labels of {name}"), (found[row], result)]:
            figures.append(picture(_close_up(pixels, box, pose, category["skeleton"]), caption))
    return [
        Section("Keypoints", "Right is within 0.2 of the box's longer side.", by_joint),
        Section("Skeletons", "Evenly spaced from the best to the worst.", cards(figures)),
    ]


def _close_up(pixels: np.ndarray, box: np.ndarray, pose: np.ndarray, skeleton: list) -> Image.Image:
    side = 1.3 * box[2:].max()
    corner, scale = box[:2] + box[2:] / 2 - side / 2, _CLOSE_UP_SIDE / side
    area = (*(corner + 0.5), *(corner + 0.5 + side))
    crop = Image.fromarray(pixels).transform(
        (_CLOSE_UP_SIDE, _CLOSE_UP_SIDE), Image.Transform.EXTENT, area, Image.Resampling.BILINEAR
    )
    moved = np.concatenate([(pose[:, :2] - corner) * scale, pose[:, 2:]], axis=1)
    return draw(np.asarray(crop), moved[None], skeleton)
