"""The vendors' attention kernels, where they compute what the tiles do.

Each backend's module has `choose(attention)`, which gives a function like `attend`, or None.
"""

import importlib
import warnings
from collections.abc import Callable

import keras

from hornwork.ops import settings
from hornwork.ops.backends import native
from hornwork.ops.kernels.fused import trial
from hornwork.ops.kernels.scores import Attention
from hornwork.ops.types import Tensor

vendor = importlib.import_module(f"{__name__}.on_{keras.backend.backend()}")

# What went wrong in each trial so far, or None where nothing did.
faults: dict[trial.Setting, str | None] = {}


@native.untraced
def kernel_for(attention: Attention) -> Callable[[Attention], Tensor] | None:
    """Return a fused kernel for `attention`, or None. On a GPU it must first pass a trial."""
    if not settings.fused_attention or attention.dropout is not None or attention.band:
        return None
    kernel = vendor.choose(attention)
    if kernel is None or not native.on_gpu():
        return kernel
    setting = trial.Setting.of(kernel, attention)
    if setting not in faults:
        faults[setting] = trial.find_fault(kernel, attention)
        if faults[setting]:
            warnings.warn(
                f"Fused attention ({setting}) {faults[setting]}. Using Hornwork's own tiles.",
                RuntimeWarning,
                stacklevel=2,
            )
    return None if faults[setting] else kernel
