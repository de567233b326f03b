"""What replicas need to train as one device would, on TensorFlow and torch."""

import contextlib
import functools
from collections.abc import Callable, Iterator

import keras
from keras import ops

from hornwork.ops.backends import native
from hornwork.ops.types import Tensor
from hornwork.training.devices import batch_norms
from hornwork.training.sublayers import sublayers

_STRIDE = 1_000_003  # Users number their layers' seeds 1, 2, 3.


@contextlib.contextmanager
def as_one_device(model: keras.Model) -> Iterator[None]:
    with batch_norms.synchronized(model), _own_seeds(model):
        yield


@contextlib.contextmanager
def _own_seeds(model: keras.Model) -> Iterator[None]:
    """Keras' layers would drop the same units on each. Hornwork's draw for the global batch."""
    found = {getattr(layer, "seed_generator", None) for layer in sublayers(model)}
    generators = [x for x in found if isinstance(x, keras.random.SeedGenerator)]
    for generator in generators:
        generator.next = functools.partial(_next, generator.next)
    try:
        yield
    finally:
        for generator in generators:
            del generator.next


def _next(shared: Callable[..., Tensor], ordered: bool = True) -> Tensor:
    seed = shared(ordered)
    offset = ops.convert_to_tensor([_STRIDE, 0], seed.dtype)
    return seed + offset * ops.cast(native.replica()[0], seed.dtype)
