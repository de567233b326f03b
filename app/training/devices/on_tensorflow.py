"""Data parallelism on one host, by `MirroredStrategy`."""

import contextlib
import os
from collections.abc import Callable
from typing import Any, Self

import cv2
import keras
import numpy as np
import tensorflow as tf

from hornwork.core.errors import UserError
from hornwork.models.devices.replicas import as_one_device
from hornwork.ops.backends import native
from hornwork.training.devices.base import Devices, choose
from hornwork.training.runtime import Runtime

_AVX2, _AVX_512F = 11, 13  # OpenCV's IDs of these CPU features.


class BackendDevices(Devices):
    def __init__(self, strategy: tf.distribute.Strategy | None = None) -> None:
        super().__init__()
        self._strategy = strategy or tf.distribute.get_strategy()
        self.replicas = self._strategy.num_replicas_in_sync

    @classmethod
    def connect(cls, runtime: Runtime) -> Self:
        kind = "GPU" if tf.config.get_visible_devices("GPU") else "CPU"
        if kind == "CPU" and runtime.devices > 1:
            with contextlib.suppress(RuntimeError):  # Already started, maybe with enough devices.
                tf.config.set_logical_device_configuration(
                    tf.config.list_physical_devices("CPU")[0],
                    [tf.config.LogicalDeviceConfiguration()] * runtime.devices,
                )
        devices = choose(tf.config.list_logical_devices(kind), runtime, kind)
        if len(devices) == 1:
            return cls()  # A strategy would turn XLA off.
        if runtime.jit_compile == "on":
            raise UserError(
                "TensorFlow cannot compile a step that spans several devices. Leave out "
                "--jit_compile=on, or use --backend=jax."
            )
        # The default collectives fix the number of devices for the life of the process.
        sums = tf.distribute.ReductionToOneDevice() if kind == "CPU" else None
        return cls(tf.distribute.MirroredStrategy(devices, cross_device_ops=sums))

    @property
    def compiles(self) -> bool:
        return super().compiles or (self.runtime.jit_compile == "auto" and native.on_gpu())

    @property
    def min_image_batch(self) -> int:
        """Without AVX-512, oneDNN convolves one image by plain loops, 100 times slower than two."""
        is_forced = os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "1" and not native.on_gpu()
        is_older = cv2.checkHardwareSupport(_AVX2) and not cv2.checkHardwareSupport(_AVX_512F)
        return self.replicas * (2 if is_forced and is_older else 1)

    def _distributing(self) -> contextlib.AbstractContextManager:
        return self._strategy.scope() if self.replicas > 1 else contextlib.nullcontext()

    def training(self, model: keras.Model) -> contextlib.AbstractContextManager:
        return as_one_device(model)

    def local_batch(self, batch: Any) -> Any:
        if self.replicas == 1:
            return batch
        # Keras averages the replicas' first batch to learn its shapes, which fails on booleans.
        return tf.nest.map_structure(lambda x: x.view("uint8") if x.dtype == bool else x, batch)

    def _compile(self, layer: Any) -> Callable:
        strategy, replicas = self._strategy, self.replicas

        def on_replica(arguments: tuple) -> Any:
            index = tf.distribute.get_replica_context().replica_id_in_sync_group
            share = tf.nest.map_structure(lambda x: _rows(x, index, replicas), arguments)
            return layer(*share, training=False)

        @tf.function(reduce_retracing=True, autograph=False)
        def run(arguments: tuple) -> tuple:
            return strategy.experimental_local_results(strategy.run(on_replica, (arguments,)))

        def forward(arguments: tuple) -> Any:
            per_replica = run(tf.nest.map_structure(tf.constant, arguments))
            return tf.nest.map_structure(lambda *x: np.concatenate(x), *per_replica)

        return forward


def _rows(x: tf.Tensor, index: tf.Tensor, replicas: int) -> tf.Tensor:
    return x if replicas == 1 else tf.stack(tf.split(x, replicas))[index]
