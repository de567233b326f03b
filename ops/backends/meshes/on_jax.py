"""JAX's device mesh, as `keras.distribution` sets it up."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np

from hornwork.ops.types import Tensor

process_count = jax.process_count


def _mesh() -> jax.sharding.Mesh:
    return keras.distribution.distribution().device_mesh.backend_mesh


def axes() -> tuple[dict[str, int], dict[str, int]]:
    distribution = keras.distribution.distribution()
    # Inside a shard_map, the arrays are already one device's.
    if distribution is None or jax.sharding.get_abstract_mesh().manual_axes:
        return {}, {}
    model, batch = dict(_mesh().shape), distribution.batch_dim_name
    return ({batch: model.pop(batch)} if batch in model else {}), model


def may_be_split(tensors: Sequence[Tensor]) -> bool:
    return any(isinstance(x, jax.core.Tracer) or not x.is_fully_replicated for x in tensors)


def map_shards(
    function: Callable,
    tensors: Sequence[Tensor],
    tensor_axes: Sequence[Sequence],
    results: Any,
    axes_by_letter: Mapping[str, tuple],
) -> Any:
    mapped = jax.shard_map(
        function,
        mesh=_mesh(),
        in_specs=tuple(jax.P(*names) for names in tensor_axes),
        out_specs=jax.tree.map(lambda letters: jax.P(*map(axes_by_letter.get, letters)), results),
        check_vma=False,
    )
    # Outside `jit`, a shard_map compiles each of its operations anew in every call.
    if any(isinstance(x, jax.core.Tracer) for x in tensors):
        return jax.jit(mapped)(*tensors)
    lowered = jax.jit(mapped).lower(*tensors)
    return _compile(_Program(_mesh(), lowered.as_text(), lowered))(*tensors)


@dataclasses.dataclass(frozen=True)
class _Program:
    """A cache key that identifies a program by its text, since each call has a new function."""

    mesh: jax.sharding.Mesh
    text: str
    lowered: Any = dataclasses.field(compare=False)


@functools.lru_cache(maxsize=8)
def _compile(program: _Program) -> Callable:
    return program.lowered.compile()


def row_sharding() -> jax.NamedSharding:
    batch, model = axes()
    return jax.NamedSharding(_mesh(), jax.P((*batch, *model)))


def from_row_shares(shape: Sequence[int], sharding: Any, share: Callable) -> Tensor:
    return jax.make_array_from_callback(
        tuple(shape), sharding, lambda index: share(*index[0].indices(shape[0])[:2])
    )


def row_blocks(x: Tensor, rows: int, size: int) -> Iterator[np.ndarray]:
    each = x.sharding.shard_shape(x.shape)[0]
    for shard, first in enumerate(range(0, rows, each)):
        count = min(each, rows - first)
        for start in range(0, count, size):
            yield np.asarray(_block(x, shard, start, min(size, count - start), x.sharding))


@functools.partial(jax.jit, static_argnums=(3, 4))
def _block(x: Tensor, shard: int, start: int, size: int, sharding: jax.NamedSharding) -> Tensor:
    """Broadcast some rows of one shard to all devices, so that every process can read them."""
    axes = sharding.spec[0]

    def send(share: Tensor, shard: Tensor, start: Tensor) -> Tensor:
        rows = jax.lax.dynamic_slice_in_dim(share, start, size)
        return jax.lax.psum(jnp.where(jax.lax.axis_index(axes) == shard, rows, 0), axes)

    specs = jax.P(axes), jax.P(), jax.P()
    return jax.shard_map(send, mesh=sharding.mesh, in_specs=specs, out_specs=jax.P())(
        x, shard, start
    )


_all_finite = jax.jit(lambda x: jnp.isfinite(x).all())


def all_finite(x: Tensor) -> bool:
    return bool(_all_finite(x))
