"""Where and how a run computes. Keras is imported lazily, since these flags choose its backend."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

from hornwork.core.errors import UserError
from hornwork.flags.fields import LATER, RESUME, FlagError, Flags, flag

if TYPE_CHECKING:
    from hornwork.training.devices import Devices


# These describe one launch of one process, so a run does not store them.
CLUSTER_FLAGS = ("coordinator_address", "num_processes", "process_id", "peer_timeout")


def torchrun_processes() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "MASTER_ADDR" in os.environ else 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Runtime(Flags):
    """The backend, devices, precision and seed. Build and train a model inside `scope()`."""

    backend: str = flag(
        "",
        "The Keras backend. Empty uses Keras' setting, which defaults to tensorflow.",
        choices=("", "tensorflow", "jax", "torch"),
        also_for=(*LATER, "export"),
    )
    precision: str = flag(
        "float32",
        "The dtype policy for training. The saved model is always float32.",
        choices=("float32", "mixed_float16", "mixed_bfloat16"),
    )
    seed: int = flag(
        0, "Seeds the weights, data split, shuffling and augmentation.", at_least=0, below=2**31
    )
    devices: int = flag(
        0,
        "The number of this host's GPUs to use. 0 means all. Without a GPU, the number of logical "
        "CPU devices to create.",
        at_least=0,
        at_most=64,
        also_for=LATER,
    )
    model_parallel: int = flag(
        1,
        "Shard the large weights over this many devices. Values above 1 need JAX.",
        at_least=1,
        at_most=64,
        also_for=LATER,
    )
    jit_compile: str = flag(
        "auto",
        "Whether to compile the training step, by XLA or torch.compile. auto does so on JAX, and "
        "on TensorFlow with a GPU.",
        choices=("auto", "on", "off"),
        also_for=RESUME,
    )
    tile_megabytes: float = flag(
        0.0,
        "The scratch memory of each tiled kernel, in megabytes. 0 means 512 on a GPU, and small "
        "tiles on a CPU.",
        at_least=0,
        also_for=LATER,
    )
    fused_attention: bool = flag(
        True,
        "Use fused kernels for attention and the softmax heads where they apply. Turn this off "
        "for exact repeats on a GPU.",
        also_for=LATER,
    )
    coordinator_address: str = flag(
        "",
        "For several hosts on JAX: the IP:PORT where process 0 listens.",
        also_for=RESUME,
    )
    num_processes: int = flag(
        1, "The number of hosts in multi-host training on JAX.", at_least=1, also_for=RESUME
    )
    process_id: int = flag(0, "This host's index, starting from 0.", at_least=0, also_for=RESUME)
    peer_timeout: int = flag(
        300, "How many seconds to wait for an unresponsive process.", at_least=1, also_for=RESUME
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.num_processes > 1) != bool(self.coordinator_address):
            raise FlagError("Give --coordinator_address and a --num_processes above 1 together.")
        if self.coordinator_address and not re.fullmatch(r"\S+:\d{1,5}", self.coordinator_address):
            raise FlagError(
                f"--coordinator_address must be IP:PORT, not {self.coordinator_address!r}."
            )
        if self.process_id >= self.num_processes:
            raise FlagError(
                f"--process_id must be below --num_processes={self.num_processes}, "
                f"not {self.process_id}."
            )

    @property
    def has_peers(self) -> bool:
        return self.num_processes > 1 or torchrun_processes() > 1

    def resolved(self) -> Self:
        """Return a copy with `backend` filled in. Raise if that backend cannot honor the flags."""
        import keras

        backend = keras.backend.backend()
        if self.backend not in ("", backend):
            raise UserError(
                f"Keras already runs on {backend}. To use {self.backend}, set the environment "
                f"variable KERAS_BACKEND={self.backend} before Keras is imported."
            )
        if self.model_parallel > 1 and backend != "jax":
            raise UserError(f"--model_parallel needs --backend=jax, not {backend}.")
        if self.num_processes > 1 and backend != "jax":
            raise UserError(
                f"--num_processes needs --backend=jax, not {backend}. On torch, use torchrun."
            )
        if self.jit_compile == "off" and backend == "jax":
            raise UserError("JAX always compiles its steps, so it cannot take --jit_compile=off.")
        if torchrun_processes() > 1 and backend != "torch":
            raise UserError(
                f"torchrun needs --backend=torch. On {backend}, use --devices without it."
            )
        return dataclasses.replace(self, backend=backend)

    def connect(self) -> "Devices":
        """Set up the devices, and connect to the other processes."""
        from hornwork.training import devices

        return devices.connect(self.resolved())

    @contextlib.contextmanager
    def kernels(self) -> Iterator[None]:
        """Apply the kernel flags. A flag at its default leaves the `hornwork.ops` setting as is."""
        from hornwork.ops import settings

        with settings.restoring():
            if self.tile_megabytes:
                settings.set_tile_budget(self.tile_megabytes)
            if not self.fused_attention:
                settings.set_fused_attention(False)
            if self.jit_compile == "off":
                settings.kernels_may_compile = False
            yield

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """Activate the devices, precision and seed.

        To use logical CPU devices or several hosts, enter this before anything is computed.
        """
        with self.connect().scope(), numerics(self.precision, self.seed):
            yield


@contextlib.contextmanager
def numerics(precision: str, seed: int) -> Iterator[None]:
    import keras

    previous = keras.config.dtype_policy()
    keras.config.set_dtype_policy(precision)
    keras.utils.set_random_seed(seed)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous)
