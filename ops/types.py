"""Names for values whose class depends on the backend."""

from typing import Any, TypeAlias

Tensor: TypeAlias = Any
# A Python int where it is known while tracing, otherwise a scalar int32 tensor.
Index: TypeAlias = Any
Shape: TypeAlias = tuple[int | None, ...]
