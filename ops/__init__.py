"""Tiled kernels, and the only library code that depends on the backend or the device.

Only the names in `__all__` are public. The kernels serve Hornwork's layers and may change.
"""

from hornwork.ops.settings import set_fused_attention, set_tile_budget

__all__ = ["set_fused_attention", "set_tile_budget"]
