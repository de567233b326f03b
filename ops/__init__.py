"""Tiled kernels, and the only library code that depends on the backend.

Only the names in `__all__` are public. The kernels serve Hornwork's layers and may change.
"""

__all__: list[str] = []
