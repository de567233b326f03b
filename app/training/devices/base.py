"""What the runner asks of a backend's devices. The defaults are for one process."""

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
    """Stands in for a layer, and calls `method(layer, …)`."""

    def __init__(self, layer: keras.Layer, method: Callable) -> None:
        self._layer, self._method = layer, method

    @property
    def variables(self) -> list[keras.Variable]:
        return self._layer.variables

    def __call__(self, *arguments: Any, training: bool) -> Any:
        return self._method(self._layer, *arguments)


class Devices(abc.ABC):
    """With several processes, all of them must call each method, and in the same order."""

    replicas = 1  # How many ways a batch is split, over all processes.
    processes = 1
    process_id = 0
    runtime = Runtime()

    def __init__(self) -> None:
        self._functions: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()

    @classmethod
    @abc.abstractmethod
    def connect(cls, runtime: Runtime) -> Self:
        """Set the backend up for `runtime`, or refuse it."""

    @abc.abstractmethod
    def _distributing(self) -> contextlib.AbstractContextManager:
        """The backend's own scope."""

    @abc.abstractmethod
    def _compile(self, layer: Any) -> Callable:
        """From a global batch's arguments to the outputs of `layer`, a weak proxy, as arrays."""

    @property
    def compiles(self) -> bool:
        """Whether a training step, or its kernels, are compiled anew for each shape."""
        return self.runtime.jit_compile == "on"

    @property
    def fewest_images(self) -> int:
        """How many a batch should be filled to, for speed."""
        return self.replicas

    @property
    def compile_options(self) -> dict[str, Any]:
        choice = self.runtime.jit_compile
        return {} if choice == "auto" else {"jit_compile": choice == "on"}

    def announce(self, precision: str) -> None:
        """Say where and how training computes, and warn of a card that it leaves idle."""
        backend, count = keras.backend.backend(), self.replicas * self.runtime.model_parallel
        name = native.gpu_name() if native.on_gpu() else "CPU"
        parts = f", with each batch in {self.replicas} part(s)" if count > 1 else ""
        logger.info(
            f"Using {count} device{'s' * (count > 1)} ({name}) on {backend}, in {precision}{parts}."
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
        """Holds whatever `model` needs to train as it would on one device."""
        return contextlib.nullcontext()

    def begin_step(self, seed: int, step: int) -> None:  # noqa: B027
        """Fix whatever is random in a step but held in no variable."""

    def undistributed(self) -> contextlib.AbstractContextManager:
        """In this, a loss takes the arrays that it is given for the whole batch."""
        return contextlib.nullcontext()

    def forward(self, layer: keras.Layer, *arguments: Any, method: Callable | None = None) -> Any:
        """The outputs for a global batch, whose size `replicas` must divide.

        They are those of `method(layer, *arguments)` if it is given. Equal methods compile once.
        """
        functions = self._functions.setdefault(layer, {})
        if method not in functions:
            proxy = weakref.proxy(layer)
            functions[method] = self._compile(_Bound(proxy, method) if method else proxy)
        return functions[method](arguments)

    def own_share(self, batch: Any) -> Any:
        """This process's rows of a nest of arrays."""
        return keras.tree.map_structure(
            lambda x: np.split(x, self.processes)[self.process_id], batch
        )

    def read(self, variable: keras.Variable) -> np.ndarray:
        """A copy of the whole value, which does not depend on the number of devices."""
        return np.array(variable.numpy())

    def write(self, variable: keras.Variable, value: np.ndarray) -> None:
        variable.assign(value)

    def gather(self, number: int) -> list[int]:
        """Each process's `number`, which is from 0 to 2³¹ − 1."""
        return [number]

    def check_same(self, value: Any, problem: str) -> None:
        digest = zlib.crc32(json.dumps(value, sort_keys=True).encode()) >> 1
        if len(set(self.gather(digest))) > 1:
            raise UserError(problem)

    def disconnect(self) -> None:  # noqa: B027
        """Let the processes go their own ways."""


def choose(available: list, runtime: Runtime, kind: str) -> list:
    """The first of this host's devices, as many as `runtime` asks for."""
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
