"""PCK, and COCO's average precision by object keypoint similarity (Lin et al., 2014)."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval, Params

from hornwork.data.duplicates import first_copies
from hornwork.tasks.keypoints.instances import Instance
from hornwork.tasks.keypoints.poses import PoseSet
from hornwork.training.headline import Baseline, Headline, bootstrap

_PCK_THRESHOLD = 0.2
_COCO_PARTS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_COCO_NAMES = ["nose", *(f"{side}_{part}" for part in _COCO_PARTS for side in ("left", "right"))]
_COCO_SIGMAS = dict(zip(_COCO_NAMES, Params("keypoints").kpt_oks_sigmas, strict=True))
_OTHER_SIGMA = 0.067  # The mean of COCO's.


def hits(instances: Sequence[Instance], predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two masks (instances, joints): the correct keypoints, and the labeled keypoints."""
    truth = np.stack([x.keypoints for x in instances])
    max_error = np.array([[_PCK_THRESHOLD * x.box[2:].max()] for x in instances])
    is_near = np.linalg.norm(predicted[..., :2] - truth[..., :2], axis=-1) <= max_error
    return is_near & (truth[..., 2] > 0), truth[..., 2] > 0


def pck_headline(instances: Sequence[Instance], predicted: np.ndarray) -> Headline:
    counts = np.stack(hits(instances, predicted), axis=1).sum(axis=2)
    interval = bootstrap(counts, lambda x: x[0] / x[1], first_copies(x.photo for x in instances))
    correct, labeled = hits(instances, _mean_poses(instances))
    baseline = Baseline("Placing the mean pose in every box", float(correct.sum() / labeled.sum()))
    return Headline("pck", interval, baseline)


def _mean_poses(instances: Sequence[Instance]) -> np.ndarray:
    """Return the mean of the labeled keypoints, relative to their boxes, placed in each box."""
    truth = np.stack([x.keypoints for x in instances])
    corners, sizes = np.split(np.stack([x.box for x in instances])[:, None], 2, axis=-1)
    is_labeled = truth[..., 2:] > 0
    relative = np.where(is_labeled, (truth[..., :2] - corners) / np.maximum(sizes, 1e-6), 0)
    return corners + sizes * relative.sum(axis=0) / np.maximum(is_labeled.sum(axis=0), 1)


def result(image_id: Any, category_id: Any, keypoints: np.ndarray) -> dict[str, Any]:
    """Return one record of a COCO results file."""
    return {
        "image_id": image_id,
        "category_id": category_id,
        "keypoints": keypoints.ravel().tolist(),
        "score": float(keypoints[:, 2].mean()),
    }


def pose_scores(
    examples: PoseSet, predicted: np.ndarray, names: Sequence[str], sigmas: Sequence[float]
) -> dict[str, float]:
    correct, labeled = (x.sum(axis=0) for x in hits(examples.labeled, predicted))
    sigmas = sigmas or [_COCO_SIGMAS.get(name, _OTHER_SIGMA) for name in names]
    with contextlib.redirect_stdout(io.StringIO()):
        precisions = _precisions(examples, predicted, sigmas)
    scores = {
        "pck": correct.sum() / labeled.sum(),
        **dict(zip(("oks_ap", "oks_ap50", "oks_ap75"), precisions, strict=True)),
        **{f"pck/{name}": x / n for name, x, n in zip(names, correct, labeled, strict=True) if n},
    }
    return {name: float(x) for name, x in scores.items()}


def _precisions(examples: PoseSet, predicted: np.ndarray, sigmas: Sequence[float]) -> np.ndarray:
    # pycocotools needs integer ids, and treats the id 0 as no match.
    ids = {photo: number for number, photo in enumerate(examples.items, 1)}
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": x} for x in ids.values()],
        "categories": [{"id": 1}],
        "annotations": [
            {
                **result(ids[x.photo], 1, x.keypoints),
                "id": number,
                "bbox": x.box.tolist(),
                "area": x.area,
                "iscrowd": int(x.is_crowd),
                "num_keypoints": np.count_nonzero(x.keypoints[:, 2]),
            }
            for number, x in enumerate([*examples.labeled, *examples.others], 1)
        ],
    }
    truth.createIndex()
    results = [result(ids[x.photo], 1, y) for x, y in zip(examples.labeled, predicted, strict=True)]
    evaluation = COCOeval(truth, truth.loadRes(results), "keypoints")
    evaluation.params.kpt_oks_sigmas = np.array(sigmas)
    # Every box is given, so lift COCO's limit of 20 detections per image.
    evaluation.params.maxDets = [len(results)]
    evaluation.evaluate()
    evaluation.accumulate()
    by_threshold = evaluation.eval["precision"][:, :, 0, 0, 0].mean(axis=1)  # From 0.5 to 0.95.
    return np.array([by_threshold.mean(), by_threshold[0], by_threshold[5]])
