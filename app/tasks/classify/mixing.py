"""MixUp (Zhang et al., 2018) and CutMix (Yun et al., 2019), between neighbors in a batch.

Keras' layers pick partners from the whole batch, so every process would have to read every image.
"""

import numpy as np


def whole_pairs(part: slice, count: int) -> tuple[slice, slice]:
    """Widen `part` to whole pairs of rows. Return that slice, and `part`'s position within it."""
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
    """Mix float32 images and one-hot targets, the rows `part` of a batch of size `count`.

    `mixup` and `cutmix` are each method's α. 0 turns the method off.
    """
    partners = np.minimum(np.arange(len(pixels)) ^ 1, len(pixels) - 1)
    is_mixup = mixup and not (cutmix and rng.integers(2))
    alpha = mixup if is_mixup else cutmix
    partner_weights = rng.beta(alpha, alpha, count)[part].astype(np.float32)
    if is_mixup:
        mixed = pixels + partner_weights[:, None, None, None] * (pixels[partners] - pixels)
    else:
        mixed, size = pixels.copy(), np.array(pixels.shape[1:3])
        boxes = np.round(np.sqrt(partner_weights)[:, None] * size).astype(int)
        corners = (rng.uniform(size=(count, 2))[part] * (size - boxes + 1)).astype(int)
        for row, ((top, left), (height, width)) in enumerate(zip(corners, boxes, strict=True)):
            box = np.s_[top : top + height, left : left + width]
            mixed[row][box] = pixels[partners[row]][box]
        partner_weights = (boxes.prod(axis=1) / size.prod()).astype(np.float32)
    return mixed, targets + partner_weights[:, None] * (targets[partners] - targets)
