"""A check of a vendor's kernel against the float32 tiles on a small input, forward and backward."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import keras
import numpy as np
from keras import ops

from hornwork.ops.backends import native
from hornwork.ops.kernels.pairs import ByDistance, ByRelation, Pairs
from hornwork.ops.kernels.scores import Attention
from hornwork.ops.kernels.tiled_attention import attend_in_tiles
from hornwork.ops.types import Tensor

_BATCH = 2
# Kernels work in blocks of up to this many positions.
_BLOCK = 128
# Relative errors. A GPU's float32 products may keep only as many bits as float16 has.
_TOLERANCES = {"float32": 0.01, "float16": 0.01, "bfloat16": 0.05}


class Setting(NamedTuple):
    """What decides whether a kernel works. `lengths` are the trial's queries and keys."""

    kernel: str
    dtype: str
    depths: tuple[int, ...]
    lengths: tuple[int, int]
    is_masked: bool
    is_causal: bool

    @classmethod
    def of(cls, kernel: Callable, attention: Attention) -> Self:
        lengths = _trial_lengths(*attention.shape[2:])
        is_causal = attention.causal_offset is not None
        return cls(
            kernel.__name__,
            keras.backend.standardize_dtype(attention.queries[0].dtype),
            tuple(x.shape[-1] for x in attention.floats),
            (lengths[1], lengths[1]) if is_causal and attention.is_plain else lengths,
            bool(attention.masks),
            is_causal,
        )

    def __str__(self) -> str:
        shape = " × ".join(map(str, self.lengths))
        return f"{self.kernel}, {self.dtype}, depth {self.depths[0]}, {shape}"


def _trial_lengths(queries: int, keys: int) -> tuple[int, int]:
    """Return short lengths for which a kernel takes the same code path as for these.

    Vendors choose their code, or refuse, by whether a length is odd, suits the tensor cores or
    fills whole blocks, and by whether the queries fill even one block.
    """

    def like(length: int, blocks: int) -> int:
        alignment = max(x for x in (1, 2, 8, _BLOCK) if length % x == 0)
        if length == 1:
            return 1
        return alignment + (16 if length < _BLOCK else blocks * _BLOCK)

    return like(queries, 1), like(keys, 2)


def find_fault(kernel: Callable, like: Attention) -> str | None:
    """Describe how `kernel` fails or differs on a small problem like `like`, or return None."""
    setting = Setting.of(kernel, like)
    dtype = setting.dtype
    with native.eager_scope():
        problem = _small_problem(like, dtype, *setting.lengths)
        expected = _output_and_gradients(attend_in_tiles, problem, "float32")
        try:
            actual = _output_and_gradients(kernel, problem, dtype)
        except Exception as error:  # Compilers and drivers raise errors of many classes.
            return f"failed: {error!r:.300}"
    errors = [
        np.linalg.norm(a - e) / np.maximum(np.linalg.norm(e), 1e-3)
        for a, e in zip(actual, expected, strict=True)
    ]
    worst = np.max(errors)
    return None if worst <= _TOLERANCES[dtype] else f"differs from the portable path by {worst:.1%}"


def _small_problem(like: Attention, dtype: str, queries: int, keys: int) -> Attention:
    rng, heads = np.random.default_rng(0), like.queries[0].shape[1]

    def normal(*shape: int) -> Tensor:
        return ops.cast(rng.standard_normal(shape, np.float32) / shape[-1] ** 0.25, dtype)

    ids = rng.integers(2**16, size=(_BATCH, queries, keys), dtype=np.int32)

    def small(layout: Pairs) -> Pairs:
        *leading, depth = layout.table.shape
        if isinstance(layout, ByDistance):
            return ByDistance(normal(*leading[:-1], queries + keys, depth), queries)
        if isinstance(layout, ByRelation):
            return ByRelation(normal(*leading, depth), ops.convert_to_tensor(ids % leading[0]))
        return layout._replace(table=normal(_BATCH, heads, keys, depth))

    mask = rng.random((_BATCH, 1, queries, keys)) < 0.8
    mask[0, :, -1] = False  # A query with no key at all.
    return Attention(
        tuple(normal(_BATCH, heads, queries, x.shape[-1]) for x in like.queries),
        tuple(map(small, like.keys)),
        tuple(map(small, like.values)),
        (ops.convert_to_tensor(mask),) if like.masks else (),
        None if like.causal_offset is None else max(keys - queries, 0),
    )


def _output_and_gradients(kernel: Callable, problem: Attention, dtype: str) -> list[np.ndarray]:
    shapes = [tuple(x.shape) for x in problem.floats]
    ends = np.cumsum([math.prod(shape) for shape in shapes])[:-1].tolist()
    packed = ops.concatenate([ops.ravel(ops.cast(x, "float32")) for x in problem.floats])

    def attend(packed: Tensor) -> Tensor:
        parts = ops.split(ops.cast(packed, dtype), ends)
        return kernel(problem.with_floats(list(map(ops.reshape, parts, shapes))))

    output = ops.convert_to_numpy(attend(packed))
    cotangent = np.random.default_rng(1).standard_normal(output.shape, np.float32)
    gradient = native.input_gradient(lambda x: ops.multiply(attend(x), cotangent), packed)
    return [output, *np.split(ops.convert_to_numpy(gradient), ends)]
