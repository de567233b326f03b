"""Pictures of keypoints."""

import matplotlib
import numpy as np
from PIL import Image, ImageDraw

from hornwork.report import previews
from hornwork.report.sections import Section, cards, picture, spaced, swatch, table, text
from hornwork.tasks.keypoints.instances import Pose
from hornwork.tasks.keypoints.poses import PoseSet

_SHOWN = 8
_CLOSE_UP_SIDE = 384


def _colors(count: int) -> np.ndarray:
    return matplotlib.colormaps["turbo"](np.linspace(0.05, 0.95, count), bytes=True)


def draw(pixels: np.ndarray, poses: np.ndarray, skeleton: list[list[int]]) -> Image.Image:
    """Draw `poses` (count, joints, 3) on the image, skipping keypoints whose score is 0 or less."""
    image = Image.fromarray(pixels)
    pen, width = ImageDraw.Draw(image), max(round(max(image.size) / 130), 1)
    colors = _colors(poses.shape[1])
    for pose in poses:
        for link in skeleton:
            if (pose[link, 2] > 0).all():
                pen.line(pose[link, :2].ravel().tolist(), tuple(colors[link[0]].tolist()), width)
        for (x, y, score), color in zip(pose.tolist(), colors.tolist(), strict=True):
            if score > 0:
                pen.circle((x, y), 1.5 * width, tuple(color))
    return image


def legend(examples: PoseSet, layout: Pose) -> Section:
    counts = sum(x.keypoints[:, 2] > 0 for x in examples.labeled)
    names = layout["keypoint_names"]
    lines = (
        f"<tr>{swatch(color)}<td>{text(name)}</td><td>{count:,}</td></tr>"
        for color, name, count in zip(_colors(len(names)), names, np.asarray(counts), strict=True)
    )
    note = "The colors of the keypoints below, and how often each is labeled in training."
    return Section("Keypoints", note, f"<table>{''.join(lines)}</table>")


def labeled(examples: PoseSet, layout: Pose) -> str:
    def close_up(row: int) -> list[tuple[Image.Image, str]]:
        pixels, instance = examples.at(row)
        image = _close_up(pixels, instance.box, instance.keypoints, layout["skeleton"])
        return [(image, instance.photo.image.name)]

    return previews.pictures(examples, close_up)


def sections(
    examples: PoseSet,
    predicted: np.ndarray,
    correct: np.ndarray,
    labeled: np.ndarray,
    layout: Pose,
) -> list[Section]:
    totals = zip(layout["keypoint_names"], correct.sum(axis=0), labeled.sum(axis=0), strict=True)
    by_joint = table(
        ["keypoint", "pck", "labeled"],
        [(name, f"{x / n:.3f}" if n else "–", n) for name, x, n in totals],
    )
    order = np.argsort(-correct.sum(axis=1) / labeled.sum(axis=1), kind="stable")
    figures = []
    for row in order[spaced(len(order), _SHOWN)]:
        (pixels,), (box,), (truth,) = examples.arrays([row])
        result = f"prediction: {correct[row].sum()} of {labeled[row].sum()} correct"
        name = examples.labeled[row].photo.image.name
        for pose, caption in [(truth, f"ground truth: {name}"), (predicted[row], result)]:
            figures.append(picture(_close_up(pixels, box, pose, layout["skeleton"]), caption))
    note = "A keypoint is correct (PCK) if its error is at most 0.2 times the box's longer side."
    return [
        Section("Keypoints", note, by_joint),
        Section("Skeletons", "Evenly spaced instances, from best to worst.", cards(figures)),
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
