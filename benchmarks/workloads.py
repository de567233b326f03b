"""The problems, as NumPy arrays that every side gets. `size` is the one dimension that grows."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Problem(NamedTuple):
    """Gradients are taken for all of `floats`, and those for the first are compared."""

    floats: dict[str, np.ndarray]
    constants: dict[str, np.ndarray]
    options: dict[str, Any]
    flops: float  # Of the matrix products that any exact method needs, forward and backward.
    precision: str = "float32"  # The Keras policy to solve it in.

    @property
    def dtype(self) -> str:
        return self.precision.removeprefix("mixed_")


def _normal(rng: np.random.Generator, *shape: int, fan_in: int = 1) -> np.ndarray:
    return rng.standard_normal(shape, np.float32) / math.sqrt(fan_in)


def margin(size: int, small: bool) -> Problem:
    rng, batch = np.random.default_rng(0), 64 if small else 512
    floats = {"x": _normal(rng, batch, 128), "centers": _normal(rng, size, 128)}
    labels = rng.integers(size, size=batch, dtype=np.int32)
    return Problem(floats, {"labels": labels}, {}, 6 * batch * size * 128)


def ohem(size: int, small: bool) -> Problem:
    rng, shape = np.random.default_rng(0), (4, 64 if small else 512, size)
    labels = rng.integers(19, size=shape, dtype=np.int32)
    # Most pixels are easy, as late in training, so that `min_kept` sets the bar.
    logits = _normal(rng, *shape, 19) + np.float32(6) * (labels[..., None] == np.arange(19))
    labels[rng.random(shape) < 0.05] = 255
    min_kept = round(labels.size * 400_000 / 2**20)
    return Problem({"x": logits}, {"labels": labels}, {"min_kept": min_kept}, 0)


def softmax(size: int, small: bool) -> Problem:
    rng, tokens = np.random.default_rng(0), 256 if small else 4096
    floats = {
        "x": _normal(rng, tokens, 512),
        "kernel": _normal(rng, 512, size, fan_in=512),
        "bias": _normal(rng, size),
    }
    labels = rng.integers(size, size=tokens, dtype=np.int32)
    return Problem(floats, {"labels": labels}, {}, 6 * tokens * size * 512)


def _projections(rng: np.random.Generator, names: list[str], depth: int) -> dict[str, np.ndarray]:
    width = 8 * depth
    kernels = {f"{name}_kernel": _normal(rng, width, 8, depth, fan_in=width) for name in names}
    return {**kernels, "output_kernel": _normal(rng, 8, depth, width, fan_in=width)}


def relative(size: int, small: bool) -> Problem:
    rng = np.random.default_rng(0)
    floats = {
        "x": _normal(rng, 1, size, 512),
        **_projections(rng, ["query", "key", "value", "position"], 64),
        **{f"{name}_bias": _normal(rng, 8, 64, fan_in=64) for name in ("content", "position")},
    }
    return Problem(floats, {}, {}, 9 * size**2 * 512 + 28 * size * 512**2)


def relational(size: int, small: bool) -> Problem:
    rng, names = np.random.default_rng(0), ["query", "key", "value"]
    floats = {
        "x": _normal(rng, 4, size, 256),
        **_projections(rng, names, 32),
        **{f"{name}_bias": _normal(rng, 8, 32, fan_in=32) for name in names},
        "output_bias": _normal(rng, 256, fan_in=256),
        **{f"{name}_table": _normal(rng, 33, 32) for name in ("key", "value")},
    }
    relations = rng.integers(33, size=(4, size, size), dtype=np.int32)
    return Problem(floats, {"relations": relations}, {}, 48 * size * 256 * (size + 33 + 512))


def non_local(mode: str, size: int, small: bool) -> Problem:
    rng, height = np.random.default_rng(0), size if small else 96
    floats = {"x": _normal(rng, 2, height, size, 128)}
    for name in ("query", "key", "value", "output"):
        inputs, outputs = (64, 128) if name == "output" else (128, 64)
        floats[f"{name}_kernel"] = _normal(rng, inputs, outputs, fan_in=inputs)
        floats[f"{name}_bias"] = _normal(rng, outputs, fan_in=outputs)
    positions = height * size
    mixing = positions if mode == "embedded_gaussian" else 64
    return Problem(floats, {}, {"mode": mode}, 24 * positions * 64 * (mixing + 256))


@dataclasses.dataclass(frozen=True)
class Workload:
    kind: str  # The function of this name on each side solves it.
    create: Callable[[int, bool], Problem]
    size: int
    small_size: int
    axis: str
    peer: str | None
    peer_is_floor: bool = False  # It does less, so its results differ.


WORKLOADS = {
    "margin": Workload("margin", margin, 102_400, 1000, "classes", "dense, `torch.compile`"),
    "ohem": Workload("ohem", ohem, 512, 64, "image width", "`kthvalue`, `torch.compile`"),
    "softmax": Workload("softmax", softmax, 50_257, 1000, "words", None),
    "relative": Workload(
        "relative", relative, 4096, 128, "length", "fused attention, no position term", True
    ),
    "relational": Workload("relational", relational, 512, 64, "length", None),
    **{
        mode: Workload("non_local", functools.partial(non_local, mode), 96, 14, "map width", peer)
        for mode, peer in [("embedded_gaussian", "fused attention"), ("dot_product", None)]
    },
}
