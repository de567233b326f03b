"""A race on the card between a Triton kernel and the path that would serve without it.

Both run forward and backward on random values of the shapes at hand. The kernel serves only if it
gives the same results in less time. Otherwise it has cost only its trial, unless it has read
outside the card's memory, from which no process recovers.
"""

import math
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
from keras import ops

from hornwork.ops import settings
from hornwork.ops.backends import native
from hornwork.ops.kernels.triton import backend
from hornwork.ops.nests import TensorSlots
from hornwork.ops.types import Tensor

# Relative errors between two computations in that precision.
TOLERANCES = {"float16": 0.02, "bfloat16": 0.1}
_TIMINGS = 5
_MOST_WEIGHTS = 2**28  # Time is linear in the classes, so more would not change the winner.


class Verdict(NamedTuple):
    fault: str = ""  # How the kernel failed or differed, if it did.
    seconds: float = 0
    rival_seconds: float = 0

    @property
    def serves(self) -> bool:
        return not self.fault and self.seconds < self.rival_seconds


verdicts: dict[str, Verdict] = {}


def _is_possible(x: Tensor) -> bool:
    """Return whether a kernel may be tried for a problem whose products have the type of `x`."""
    is_half = keras.backend.standardize_dtype(x.dtype) in TOLERANCES
    return is_half and settings.fused_attention and backend.is_ready() and 0 not in x.shape


@native.untraced
def faster_of(
    kernel: Callable,
    rival: Callable,
    problem: Any,
    sample: Callable,
    compared: Callable = lambda outputs: outputs,
) -> Callable:
    """Return `kernel` if it wins its trial, and otherwise `rival`.

    Args:
        kernel: takes the problem, and gives a tensor or a nest of them, as does `rival`.
        problem: a nest whose first leaf has the precision of the products.
        sample: takes the problem, and returns one like it with concrete values.
        compared: picks the outputs that the trial compares and differentiates.
    """
    if not _is_possible(keras.tree.flatten(problem)[0]):
        return rival
    name = type(problem).__name__
    if (setting := f"{name}: {_describe(problem)}") not in verdicts:
        paths = lambda x: compared(kernel(x)), lambda x: compared(rival(x))
        verdicts[setting] = backend.apart(lambda: _race(*paths, lambda: sample(problem)))
        if fault := verdicts[setting].fault:
            message = f"The Triton kernel ({setting}) {fault}. Using the tiles."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    return kernel if verdicts[setting].serves else rival


def random_like(x: Tensor, seed: int, shape: Sequence[int] | None = None) -> Tensor:
    """Return values of the type of `x`. Products of two such floats' rows have a spread of 1."""
    shape, dtype = tuple(shape or x.shape), keras.backend.standardize_dtype(x.dtype)
    if dtype == "bool":  # Some pairs are hidden, and so is the end of some rows.
        ends = keras.random.uniform((*shape[:-1], 1), 0.75, 1.25, seed=seed + 1) * shape[-1]
        return (keras.random.uniform(shape, seed=seed) < 0.9) & (ops.arange(shape[-1]) < ends)
    if dtype == "int32":
        return keras.random.randint(shape, 0, 2**31 - 1, seed=seed)
    return ops.cast(keras.random.normal(shape, seed=seed) / shape[-1] ** 0.25, dtype)


def classes_to_try(classes: int, width: int) -> int:
    """Return `classes`, less whole blocks that would not fit beside the model's own."""
    return min(classes, _MOST_WEIGHTS // width // 128 * 128 + classes % 128)


def _describe(problem: Any) -> str:
    """Sizes within a factor of two share a trial, if Triton compiles the same code for them."""

    def size(n: int) -> str:
        return str(n) if -2 < n < 2 else f"≤{1 << (n - 1).bit_length()}{'' if n % 16 else '/16'}"

    def leaf(x: Any) -> str:
        if ops.is_tensor(x):
            sides = list(map(size, x.shape))
            if sides and keras.backend.is_float_dtype(x.dtype):
                sides[-1] = str(x.shape[-1])  # A depth is compiled into the kernel.
            return f"{keras.backend.standardize_dtype(x.dtype)}[{','.join(sides)}]"
        return size(x) if type(x) is int else str(x)

    return " ".join(map(leaf, keras.tree.flatten(problem)))


def _race(kernel: Callable, rival: Callable, make_problem: Callable) -> Verdict:
    try:
        problem = make_problem()
        runs = [_forward_and_backward(x, problem) for x in (kernel, rival)]
        errors = [_relative_error(*x) for x in zip(*(run(1.0) for run in runs), strict=True)]
        dtype = keras.backend.standardize_dtype(keras.tree.flatten(problem)[0].dtype)
        if wrong := [x for x in errors if not x <= TOLERANCES[dtype]]:
            return Verdict(f"differs from the tiles by {wrong[0]:.1%}")
        turns = [list(map(_seconds, runs)) for _ in range(_TIMINGS)]
    except Exception as error:  # Compilers and drivers raise errors of many classes.
        return Verdict(f"failed: {error!r:.300}")
    return Verdict("", *map(min, zip(*turns, strict=True)))


def _forward_and_backward(function: Callable, problem: Any) -> Callable[[float], list[Tensor]]:
    slots = TensorSlots(problem)
    tensors = slots.read(problem)
    is_float = [keras.backend.is_float_dtype(x.dtype) for x in tensors]

    def total(floats: Sequence[Tensor], others: Sequence[Tensor], unevenness: float) -> tuple:
        sources = iter(others), iter(floats)
        outputs = keras.tree.flatten(function(slots.fill([next(sources[x]) for x in is_float])))
        # Unequal weights keep errors from canceling, and equal ones are as fast as a real loss's.
        weights = (_waves(x.shape) * unevenness + 0.5 for x in outputs)
        return sum(ops.sum(x * y) for x, y in zip(outputs, weights, strict=True)), outputs

    others, floats = (
        [x for x, y in zip(tensors, is_float, strict=True) if y is z] for z in (False, True)
    )
    return backend.differentiated(total, floats, others)


def _waves(shape: Sequence[int]) -> Tensor:
    return ops.reshape(ops.cos(ops.arange(math.prod(shape), dtype="float32")), shape)


def _relative_error(actual: Tensor, expected: Tensor) -> float:
    actual, expected = (ops.cast(x, "float32") for x in (actual, expected))
    error, size = (float(ops.sum(ops.square(x))) ** 0.5 for x in (actual - expected, expected))
    return error / max(size, 1e-3)


def _seconds(run: Callable) -> float:
    start = time.perf_counter()
    run(0.0)
    return time.perf_counter() - start
