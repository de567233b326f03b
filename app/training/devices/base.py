"""The interface to a backend's devices. The default methods assume one process."""

import abc
import contextlib
import contextvars
import json
import weakref
import zlib
from collections.abc import Callable, Iterator
from typing import Any, Self

import keras
import numpy as np

from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.ops.backends import native
from hornwork.training.devices import nvidia
from hornwork.training.runtime import Runtime

ACTIVE: "contextvars.ContextVar[Devices | None]" = contextvars.ContextVar("devices", default=None)


class _Bound:
    """Wraps a layer so that calling it calls `method(layer, …)`."""

    def __init__(self, layer: keras.Layer, method: Callable) -> None:
        self._layer, self._method = layer, method

    @property
    def variables(self) -> list[keras.Variable]:
        return self._layer.variables

    def __call__(self, *arguments: Any, training: bool) -> Any:
        return self._method(self._layer, *arguments)


class Devices(abc.ABC):
    """A backend's devices. All processes must call each method, and in the same order."""

    replicas = 1  # How many ways a batch is split, over all processes.
    processes = 1
    process_id = 0
    runtime = Runtime()

    def __init__(self) -> None:
        self._functions: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()

    @classmethod
    @abc.abstractmethod
    def connect(cls, runtime: Runtime) -> Self:
        """Set up the backend for `runtime`, or raise if the backend does not support it."""

    @abc.abstractmethod
    def _distributing(self) -> contextlib.AbstractContextManager:
        """Return the backend's distribution scope."""

    @abc.abstractmethod
    def _compile(self, layer: Any) -> Callable:
        """Return a function from a global batch to the NumPy outputs of `layer`, a weak proxy."""

    @property
    def compiles(self) -> bool:
        """Whether a training step, or its kernels, are recompiled for each shape."""
        return self.runtime.jit_compile == "on"

    @property
    def min_image_batch(self) -> int:
        """The size to which a smaller batch of images is padded, for speed."""
        return self.replicas

    @property
    def compile_options(self) -> dict[str, Any]:
        choice = self.runtime.jit_compile
        return {} if choice == "auto" else {"jit_compile": choice == "on"}

    def announce(self, precision: str) -> None:
        """Log the devices, backend and precision, and warn about an unused GPU."""
        backend, count = keras.backend.backend(), self.replicas * self.runtime.model_parallel
        name = native.gpu_name() if native.on_gpu() else "CPU"
        split = f", with each batch split over {self.replicas} replica(s)" if count > 1 else ""
        logger.info(
            f"Using {count} device{'s' * (count > 1)} ({name}) on {backend}, in {precision}{split}."
        )
        if not native.on_gpu() and (warning := nvidia.unused_card_warning(backend)):
            logger.warning(warning)

    @property
    def is_chief(self) -> bool:
        """Whether this is the one process that writes files."""
        return self.process_id == 0

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        token = ACTIVE.set(self)
        try:
            with self._distributing(), self.runtime.kernels():
                yield
        finally:
            ACTIVE.reset(token)

    def training(self, model: keras.Model) -> contextlib.AbstractContextManager:
        """Return a context in which `model` trains as it would on one device."""
        return contextlib.nullcontext()

    def begin_step(self, seed: int, step: int) -> None:  # noqa: B027
        """Seed any randomness of a step that no variable holds."""

    def undistributed(self) -> contextlib.AbstractContextManager:
        """Return a context in which a loss treats its inputs as the global batch."""
        return contextlib.nullcontext()

    def forward(self, layer: keras.Layer, *arguments: Any, method: Callable | None = None) -> Any:
        """Return the outputs for a global batch, whose size `replicas` must divide.

        With `method`, return `method(layer, *arguments)`. Equal methods are compiled once.
        """
        functions = self._functions.setdefault(layer, {})
        if method not in functions:
            proxy = weakref.proxy(layer)
            functions[method] = self._compile(_Bound(proxy, method) if method else proxy)
        return functions[method](arguments)

    def local_batch(self, batch: Any) -> Any:
        """Return this process's rows of a nest of arrays."""
        return keras.tree.map_structure(
            lambda x: np.split(x, self.processes)[self.process_id], batch
        )

    def read(self, variable: keras.Variable) -> np.ndarray:
        """Return a copy of the full value, which does not depend on the number of devices."""
        return np.array(variable.numpy())

    def write(self, variable: keras.Variable, value: np.ndarray) -> None:
        variable.assign(value)

    def gather(self, number: int) -> list[int]:
        """Return every process's `number`, which must be from 0 to 2³¹ − 1."""
        return [number]

    def check_same(self, value: Any, problem: str) -> None:
        digest = zlib.crc32(json.dumps(value, sort_keys=True).encode()) >> 1
        if len(set(self.gather(digest))) > 1:
            raise UserError(problem)

    def disconnect(self) -> None:  # noqa: B027
        """Leave the process group."""


def choose(available: list, runtime: Runtime, kind: str) -> list:
    """Return as many of this host's devices as `runtime` asks for."""
    count = runtime.devices or (max(runtime.model_parallel, 1) if kind == "CPU" else len(available))
    if count > len(available):
        hint = " Enter the runtime's scope before anything is computed." if kind == "CPU" else ""
        raise UserError(
            f"--devices={count} asks for more than the {len(available)} {kind} device(s).{hint}"
        )
    if count % runtime.model_parallel:
        raise UserError(
            f"--model_parallel={runtime.model_parallel} must divide this host's {count} devices. "
            "Set --devices to a multiple of it."
        )
    return available[:count]
