"""Data parallelism with one process for each device, as torchrun starts them."""

import contextlib
import datetime
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, Self

import keras
import numpy as np
import torch

from hornwork.core.console import logger
from hornwork.core.errors import PeerError, UserError
from hornwork.models.devices.replicas import as_one_device
from hornwork.ops.backends import native
from hornwork.ops.sublayers import sublayers
from hornwork.training.devices.base import Devices
from hornwork.training.runtime import Runtime, torchrun_processes

_LAUNCH = "torchrun --nproc_per_node={} -m -- hornwork train --backend=torch …"


class BackendDevices(Devices):
    def __init__(self, distribution: keras.distribution.DataParallel | None = None) -> None:
        super().__init__()
        self._distribution = distribution
        if distribution is not None:
            self.replicas = self.processes = torch.distributed.get_world_size()
            self.process_id = torch.distributed.get_rank()

    @classmethod
    def connect(cls, runtime: Runtime) -> Self:
        is_launched = torchrun_processes() > 1
        if (is_launched or runtime.devices > 1) and _keras_version() < (3, 16):
            raise UserError(
                f"Several devices on torch need Keras 3.16 or later, not {keras.version()}. "
                "Upgrade Keras, or use --backend=jax or tensorflow."
            )
        local = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        if runtime.devices not in (0, local):
            launch = _LAUNCH.format(runtime.devices)
            raise UserError(f"On torch, --devices={runtime.devices} needs a launcher: {launch}")
        if not is_launched:
            if not runtime.devices and (gpus := torch.cuda.device_count()) > 1:
                logger.info(f"Using 1 of {gpus} GPUs. To use all: {_LAUNCH.format(gpus)}")
            return cls()
        if not torch.distributed.is_initialized():  # Keras' initializer takes no timeout.
            if torch.cuda.is_available():
                torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
            torch.distributed.init_process_group(
                "nccl" if torch.cuda.is_available() else "gloo",
                timeout=datetime.timedelta(seconds=runtime.peer_timeout),
            )
        return cls(keras.distribution.DataParallel(auto_shard_dataset=False))

    @contextlib.contextmanager
    def _distributing(self) -> Iterator[None]:
        with self._distribution.scope() if self._distribution else contextlib.nullcontext():
            try:
                yield
            except RuntimeError as error:
                if self.processes > 1 and any(x in str(error) for x in ("gloo", "NCCL")):
                    raise PeerError(error) from error
                raise

    @contextlib.contextmanager
    def training(self, model: keras.Model) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(as_one_device(model))
            for layer in [] if native.on_gpu() else filter(_has_one_filter, sublayers(model)):
                layer.convolution_op = functools.partial(_convolve_twice, layer)
                stack.callback(vars(layer).pop, "convolution_op")
            yield

    def begin_step(self, seed: int, step: int) -> None:
        # Keras' dropout without a seed of its own draws from torch's global generator.
        torch.manual_seed(np.random.default_rng([seed, step, self.process_id, 2]).integers(2**63))

    @contextlib.contextmanager
    def undistributed(self) -> Iterator[None]:
        previous = keras.distribution.distribution()
        keras.distribution.set_distribution(None)
        try:
            with torch.no_grad():
                yield
        finally:
            keras.distribution.set_distribution(previous)

    def _compile(self, layer: Any) -> Callable:
        @torch.no_grad()
        def forward(arguments: tuple) -> Any:
            local = keras.tree.map_structure(
                keras.ops.convert_to_tensor, self.local_batch(arguments)
            )
            return keras.tree.map_structure(
                lambda x: keras.ops.convert_to_numpy(torch.cat(self._all_gather(x))),
                layer(*local, training=False),
            )

        return forward

    def _all_gather(self, x: torch.Tensor) -> list[torch.Tensor]:
        if self.processes == 1:
            return [x]
        values = [torch.empty_like(x) for _ in range(self.processes)]
        torch.distributed.all_gather(values, x.detach().contiguous())
        return values

    def read(self, variable: keras.Variable) -> np.ndarray:
        # Each process has metrics of its own, and may have running statistics too.
        is_sum = variable.aggregation == "sum"
        is_statistic = not variable.trainable and keras.backend.is_float_dtype(variable.dtype)
        if self.processes == 1 or not (is_sum or is_statistic):
            return super().read(variable)
        values = keras.ops.convert_to_numpy(torch.stack(self._all_gather(variable.value)))
        # This form of the mean leaves equal values exactly as they are.
        return np.array(
            values.sum(axis=0) if is_sum else values[0] + (values - values[0]).mean(axis=0)
        )

    def write(self, variable: keras.Variable, value: np.ndarray) -> None:
        is_counted_elsewhere = variable.aggregation == "sum" and not self.is_chief
        variable.assign(np.zeros_like(value) if is_counted_elsewhere else value)

    def gather(self, number: int) -> list[int]:
        return [int(x) for x in self._all_gather(keras.ops.convert_to_tensor([number]))]

    def disconnect(self) -> None:
        if self.processes > 1:
            torch.distributed.barrier()
            torch.distributed.destroy_process_group()


def _has_one_filter(layer: keras.Layer) -> bool:
    is_plain = type(layer) is keras.layers.Conv2D and layer.data_format == "channels_last"
    return is_plain and layer.filters == 1


def _convolve_twice(layer: keras.Layer, x: torch.Tensor, kernel: Any) -> torch.Tensor:
    """Duplicate a single filter: without oneDNN, torch rejects its gradient in Keras' layout."""
    both = keras.ops.concatenate([kernel, kernel], axis=-1)
    return keras.layers.Conv2D.convolution_op(layer, x, both)[..., :1]


def _keras_version() -> tuple[int, ...]:
    return tuple(map(int, keras.version().split(".")[:2]))
