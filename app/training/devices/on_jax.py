"""Data and model parallelism, on one host or several, by `keras.distribution`."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import keras
import numpy as np
from jax.experimental import multihost_utils

from hornwork.core.errors import PeerError
from hornwork.ops import split_variables
from hornwork.ops.split_variables import SplitArray
from hornwork.training.devices.base import Devices, choose
from hornwork.training.devices.layouts import Layouts
from hornwork.training.runtime import Runtime


class BackendDevices(Devices):
    def __init__(self, distribution: Layouts | None = None) -> None:
        super().__init__()
        self._distribution = distribution
        if distribution is not None:
            self.replicas = distribution.device_mesh.shape[0]
            self.processes, self.process_id = jax.process_count(), jax.process_index()

    @classmethod
    def connect(cls, runtime: Runtime) -> Self:
        if (count := runtime.devices or runtime.model_parallel) > 1:
            with contextlib.suppress(RuntimeError):  # JAX has started, maybe with enough devices.
                jax.config.update("jax_num_cpu_devices", count)
        if runtime.num_processes > 1 and not jax.distributed.is_initialized():
            _join(runtime)
        kind = jax.default_backend().upper()
        hosts = [jax.local_devices(process) for process in range(runtime.num_processes)]
        devices = [device for host in hosts for device in choose(host, runtime, kind)]
        if len(devices) == 1:
            return cls()
        grid = np.reshape(devices, (-1, runtime.model_parallel))
        return cls(Layouts(keras.distribution.DeviceMesh(grid.shape, ["batch", "model"], grid)))

    @property
    def compiles(self) -> bool:
        return True

    @contextlib.contextmanager
    def _distributing(self) -> Iterator[None]:
        with self._distribution.scope() if self._distribution else contextlib.nullcontext():
            try:
                yield
            except (jax.errors.JaxRuntimeError, ValueError) as error:
                if self.processes > 1 and any(x in str(error) for x in ("Gloo", "NCCL")):
                    raise PeerError(error) from error
                raise

    def _compile(self, layer: Any) -> Callable:
        def call(values: list, arguments: tuple) -> Any:
            with keras.StatelessScope(list(zip(layer.variables, values, strict=True))):
                return layer(*arguments, training=False)

        run = jax.jit(call)

        def forward(arguments: tuple) -> Any:
            values = [variable.value for variable in layer.variables]
            return jax.tree.map(self._to_host, run(values, jax.tree.map(self._split, arguments)))

        return forward

    def _split(self, x: np.ndarray) -> Any:
        if self._distribution is None:
            return x
        layout = self._distribution.get_data_layout(x.shape).backend_layout
        return jax.make_array_from_process_local_data(layout, self.local_batch(x))

    def _to_host(self, x: jax.Array) -> np.ndarray:
        is_local = x.is_fully_addressable or x.is_fully_replicated
        return np.array(x if is_local else multihost_utils.process_allgather(x, tiled=True))

    def read(self, variable: keras.Variable) -> np.ndarray:
        if split_variables.row_layout(variable):
            return np.asarray(SplitArray(variable))
        return self._to_host(variable.value)

    def gather(self, number: int) -> list[int]:
        if self.processes == 1:
            return [number]
        return multihost_utils.process_allgather(np.int32(number)).tolist()

    def disconnect(self) -> None:
        if self.processes > 1:
            jax.distributed.shutdown()


def _join(runtime: Runtime) -> None:
    jax.config.update("jax_enable_preemption_service", False)  # It would swallow SIGTERM.
    jax.distributed.initialize(
        runtime.coordinator_address,
        runtime.num_processes,
        runtime.process_id,
        cluster_detection_method="deactivate",
        coordinator_bind_address=_bind_address(runtime.coordinator_address),
        initialization_timeout=runtime.peer_timeout,
        heartbeat_timeout_seconds=runtime.peer_timeout,
        shutdown_timeout_seconds=runtime.peer_timeout,
    )


def _bind_address(advertised: str) -> str:
    """Return the address to listen on, since JAX defaults to all. Behind NAT, set the variable."""
    return os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or advertised
