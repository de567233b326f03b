"""Two boxes for each proposal and set NMS, against one box and plain NMS.

The scenes are made up: real handwritten digits from scikit-learn, pasted so that some overlap. No
digit of a test scene is in a training scene. The proposals are a fixed grid.

    python examples/crowded_digits.py [--output=DIR]
"""

from pathlib import Path

import keras
import numpy as np
from absl import app, flags, logging
from keras import ops
from keras.utils.bounding_boxes import compute_iou
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image
from scipy.optimize import linear_sum_assignment
from sklearn.datasets import load_digits

from hornwork import layers, losses

OUTPUT = flags.DEFINE_string("output", "runs/crowded_digits", "For the picture and the SavedModel.")
SCENES = flags.DEFINE_integer("scenes", 3000, "To train on. A tenth as many test.", lower_bound=40)
EPOCHS = flags.DEFINE_integer("epochs", 6, "Passes over them.", lower_bound=1)
SEED = flags.DEFINE_integer("seed", 0, "For scenes and weights.")

SIDE, DIGIT, STRIDE = 48, 16, 4
_CENTERS = np.stack(np.meshgrid(*[np.arange(STRIDE / 2, SIDE, STRIDE)] * 2), -1).reshape(-1, 2)
PROPOSALS = np.hstack([_CENTERS - DIGIT / 2, _CENTERS + DIGIT / 2]).astype("float32")


def make_scenes(
    digits: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Images, and boxes (count, 3, 4): a pair with an IoU above ½, and a digit on its own."""
    images, boxes = np.zeros((count, SIDE, SIDE, 1), "float32"), []
    for image in images:
        corners = np.zeros((3, 2), int)
        while np.abs(corners[:2] - corners[2]).max(axis=1).min() < DIGIT:
            step = rng.permutation([rng.integers(3, 5), rng.integers(0, 2)]) * rng.choice(
                [-1, 1], 2
            )
            first = rng.integers(4, SIDE - DIGIT - 3, 2)
            corners = np.stack([first, first + step, rng.integers(0, SIDE - DIGIT + 1, 2)])
        for (x, y), digit in zip(corners, rng.choice(digits, 3), strict=True):
            patch = image[y : y + DIGIT, x : x + DIGIT, 0]
            patch[:] = np.maximum(patch, digit)
        boxes.append(np.hstack([corners, corners + DIGIT]))
    return images, np.array(boxes, "float32")


def train(images: np.ndarray, boxes: np.ndarray, slots: int) -> keras.Model:
    """A model from images to the first and the refined predictions."""
    keras.utils.set_random_seed(SEED.value)
    x = pixels = keras.Input((SIDE, SIDE, 1))
    for filters, stride in [(16, 2), (32, 2), (48, 1), (48, 1)]:
        x = keras.layers.Conv2D(filters, 3, stride, "same", use_bias=False)(x)
        x = ops.relu(keras.layers.BatchNormalization(momentum=0.9)(x))
    features = keras.layers.Reshape((len(PROPOSALS), 48))(x)
    first = layers.CrowdHead(num_classes=2, slots=slots)(features)
    model = keras.Model(pixels, [first, layers.CrowdRefinement(48)(features, first)])

    proposals = np.tile(PROPOSALS, (len(boxes), 1, 1))
    # On so coarse a grid, few proposals would reach an IoU of ½ with both digits of a pair.
    assign = layers.CrowdTargets(slots, iou_threshold=0.3)
    targets = ops.convert_to_numpy(assign(proposals, boxes, np.ones(boxes.shape[:2])))
    rate = keras.optimizers.schedules.CosineDecay(0.01, EPOCHS.value * len(images) // 32)
    model.compile(keras.optimizers.Adam(rate), [losses.SetMatchingLoss(), losses.SetMatchingLoss()])
    model.fit(images, [targets, targets], batch_size=32, epochs=EPOCHS.value, verbose=0)
    return model


def detector(model: keras.Model, as_sets: bool) -> keras.Model:
    """From images to detections. With each box as a proposal of its own, set NMS is plain NMS."""
    refined = model.outputs[1]
    detections = layers.BoxDecoder()(refined, ops.zeros_like(refined[:, :, 0, :4]) + PROPOSALS)
    detections = detections if as_sets else keras.layers.Reshape((-1, 1, 6))(detections)
    nms = layers.SetNMS(iou_threshold=0.5, score_threshold=0.5, max_detections=10)
    return keras.Model(model.input, nms(detections))


def score(detections: np.ndarray, boxes: np.ndarray) -> list[float]:
    """Recall of the pairs' digits and of the single ones, and precision, at an IoU of ½."""
    is_close = ops.convert_to_numpy(compute_iou(boxes, detections[..., :4], "xyxy")) >= 0.5
    # A detection can stand for one digit only.
    is_found = np.array([x[linear_sum_assignment(x, maximize=True)] for x in is_close])
    precision = is_found.sum() / max(np.count_nonzero(detections[..., 5]), 1)
    return [is_found[:, :2].mean(), is_found[:, 2].mean(), precision]


def draw(images: np.ndarray, found: dict[str, np.ndarray], path: Path) -> None:
    figure = Figure(figsize=(8, 2.1 * len(found)), layout="constrained")
    figure.suptitle("Made-up scenes")
    rows = figure.subfigures(len(found), squeeze=False)[:, 0]
    for row, (name, detections) in zip(rows, found.items(), strict=True):
        row.suptitle(name)
        for axes, image, own in zip(row.subplots(1, 4), images, detections, strict=False):
            axes.imshow(image[..., 0], "gray_r", extent=(0, SIDE, SIDE, 0))
            axes.set(xticks=[], yticks=[])
            for x1, y1, x2, y2, _, _ in own[own[:, 5] > 0]:
                axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color="C3"))
    figure.savefig(path)


def main(_: list[str]) -> None:
    logging.set_verbosity(logging.WARNING)
    rng, output = np.random.default_rng(SEED.value), Path(OUTPUT.value)
    small = rng.permutation(load_digits().images.astype("float32") / 16)
    digits = np.stack([np.asarray(Image.fromarray(x).resize((DIGIT, DIGIT))) for x in small])
    training = make_scenes(digits[:1400], SCENES.value, rng)
    images, boxes = make_scenes(digits[1400:], SCENES.value // 10, rng)
    one, two = train(*training, slots=1), train(*training, slots=2)
    detectors = {
        "one box, plain NMS": detector(one, as_sets=False),
        "two boxes, plain NMS": detector(two, as_sets=False),
        "two boxes, set NMS": detector(two, as_sets=True),
    }
    found = {name: x.predict(images, verbose=0) for name, x in detectors.items()}
    print(f"{'Made-up scenes':22}{'pair recall':>15}{'single recall':>15}{'precision':>15}")
    for name, detections in found.items():
        print(f"{name:22}" + "".join(f"{x:15.3f}" for x in score(detections, boxes)))
    output.mkdir(parents=True, exist_ok=True)
    draw(images, found, output / "scenes.png")
    if keras.backend.backend() == "tensorflow":
        detectors["two boxes, set NMS"].export(output / "saved_model", verbose=False)


if __name__ == "__main__":
    app.run(main)
