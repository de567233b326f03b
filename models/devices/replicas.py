"""Patches that make TensorFlow's and torch's replicas train like a single device."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
from keras import ops

from hornwork.models.devices import batch_norms
from hornwork.models.objectives.optimizer_wrapper import nested_optimizers
from hornwork.ops.backends import native
from hornwork.ops.sublayers import sublayers
from hornwork.ops.types import Tensor

_SEED_STRIDE = 1_000_003  # Users number their layers' seeds 1, 2, 3.


@contextlib.contextmanager
def as_one_device(model: keras.Model) -> Iterator[None]:
    """Make batch norms, dropout and the optimizer's options act on the global batch.

    It has no effect on a single replica, or inside another such context.
    """
    with contextlib.ExitStack() as stack:

        def wrap(owner: Any, method: str, wrapper: Callable) -> None:
            if method not in vars(owner):
                setattr(owner, method, functools.partial(wrapper, owner))
                stack.callback(vars(owner).pop, method)

        if native.replica_count(model) > 1:
            for norm in batch_norms.plain_batch_norms(model):
                wrap(norm, "call", batch_norms.synchronized_call)
            for layer in sublayers(model):
                seeds = getattr(layer, "seed_generator", None)
                if isinstance(seeds, keras.random.SeedGenerator):
                    wrap(seeds, "next", _next_seed_of_replica)
            for optimizer in nested_optimizers(getattr(model, "optimizer", None)):
                if _is_clipped(optimizer) or _has_branch(optimizer):
                    wrap(optimizer, "apply", _apply_summed_gradients)
            if hasattr(model, "distribute_strategy"):
                wrap(model.distribute_strategy, "reduce", _reduce_or_take_first)
        yield


def _reduce_or_take_first(strategy: Any, reduce_op: Any, value: Any, axis: int | None) -> Any:
    """Reduce as usual, but return the first replica's value if the replicas' shapes differ.

    To infer shapes, Keras averages the replicas' first batches, even if their sizes differ.
    """
    parts = strategy.experimental_local_results(value)
    shapes = {str([getattr(x, "shape", ()) for x in keras.tree.flatten(part)]) for part in parts}
    if axis is None and len(shapes) > 1:
        return parts[0]
    return type(strategy).reduce(strategy, reduce_op, value, axis)


def _next_seed_of_replica(seeds: keras.random.SeedGenerator, ordered: bool = True) -> Tensor:
    """Return a seed offset by replica, so that replicas do not all drop the same units."""
    seed = type(seeds).next(seeds, ordered)
    offset = ops.convert_to_tensor([_SEED_STRIDE, 0], seed.dtype)
    return seed + offset * ops.cast(native.replica()[0], seed.dtype)


def _is_clipped(optimizer: keras.optimizers.Optimizer) -> bool:
    return bool(optimizer.clipnorm or optimizer.global_clipnorm or optimizer.clipvalue)


def _has_branch(optimizer: keras.optimizers.Optimizer) -> bool:
    return bool(optimizer.gradient_accumulation_steps or optimizer.ema_overwrite_frequency)


def _apply_summed_gradients(
    optimizer: keras.optimizers.Optimizer,
    grads: Sequence[Tensor],
    trainable_variables: Sequence[keras.Variable] | None = None,
) -> None:
    """Sum the gradients before applying them.

    Under `MirroredStrategy`, Keras would clip each replica's gradient before the sum.
    """

    def apply(summed: Sequence[Tensor]) -> None:
        type(optimizer).apply(optimizer, summed, trainable_variables)

    if _has_branch(optimizer):
        native.apply_once(
            apply, grads, lambda: [*optimizer.variables, *(trainable_variables or ())]
        )
    else:
        apply(native.sum_onto_first_replica(grads))
