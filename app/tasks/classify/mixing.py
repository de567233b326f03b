"""MixUp (Zhang et al., 2018) and CutMix (Yun et al., 2019), between neighbours in a batch.

Keras' layers take partners from the whole batch, so that every process would have to read all.
"""

import numpy as np


def whole_pairs(part: slice, count: int) -> tuple[slice, slice]:
    """The rows of a batch that `part` and its partners are, and where `part` is among those."""
    start, stop, _ = part.indices(count)
    first = start - start % 2
    return slice(first, min(stop + stop % 2, count)), slice(start - first, stop - first)


def mix(
    pixels: np.ndarray,
    targets: np.ndarray,
    mixup: float,
    cutmix: float,
    count: int,
    part: slice,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Blend the float32 images and one-hot targets of `part` of a batch of `count`.

    `mixup` and `cutmix` are α, or 0 for none.
    """
    partners = np.minimum(np.arange(len(pixels)) ^ 1, len(pixels) - 1)
    is_blended = mixup and not (cutmix and rng.integers(2))
    alpha = mixup if is_blended else cutmix
    taken = rng.beta(alpha, alpha, count)[part].astype(np.float32)
    if is_blended:
        mixed = pixels + taken[:, None, None, None] * (pixels[partners] - pixels)
    else:
        mixed, size = pixels.copy(), np.array(pixels.shape[1:3])
        boxes = np.round(np.sqrt(taken)[:, None] * size).astype(int)
        corners = (rng.uniform(size=(count, 2))[part] * (size - boxes + 1)).astype(int)
        for row, ((top, left), (height, width)) in enumerate(zip(corners, boxes, strict=True)):
            box = np.s_[top : top + height, left : left + width]
            mixed[row][box] = pixels[partners[row]][box]
        taken = (boxes.prod(axis=1) / size.prod()).astype(np.float32)
    return mixed, targets + taken[:, None] * (targets[partners] - targets)
