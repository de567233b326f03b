"""A loss as a step that returns its value and gradients when they are ready. XLA where there is."""

import os
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.workloads import Problem


class Step(NamedTuple):
    run: Callable[[], tuple]
    # The framework's own count of (bytes in use, most ever in use), where the process's would
    # mislead: on a GPU, and on TensorFlow, which keeps the pages that it frees.
    counted_bytes: Callable[[], tuple[int, int]] | None
    needs_warm_up: bool = True


def on_jax(loss: Callable, problem: Problem) -> Step:
    import jax

    arguments = jax.device_put((problem.floats, problem.constants))
    step = jax.jit(jax.value_and_grad(loss)).lower(*arguments).compile()
    # Work still in flight would free its inputs during the step, and hide as much of the peak.
    jax.block_until_ready(jax.live_arrays())

    def gpu_bytes() -> tuple[int, int]:
        stats = jax.devices()[0].memory_stats()
        return stats["bytes_in_use"], stats["peak_bytes_in_use"]

    on_gpu = jax.default_backend() == "gpu"
    return Step(
        lambda: jax.block_until_ready(step(*arguments)), gpu_bytes if on_gpu else None, False
    )


def on_tensorflow(loss: Callable, problem: Problem) -> Step:
    import tensorflow as tf

    @tf.function(jit_compile=True)
    def step(floats: dict, constants: dict) -> tuple:
        with tf.GradientTape() as tape:
            tape.watch(floats)
            value = loss(floats, constants)
        return value, tf.nest.map_structure(tf.convert_to_tensor, tape.gradient(value, floats))

    arguments = tf.nest.map_structure(tf.constant, (problem.floats, problem.constants))

    def run() -> tuple:
        value, gradients = step(*arguments)
        return value.numpy(), gradients

    def counted_bytes() -> tuple[int, int]:
        device = "GPU:0" if tf.config.list_physical_devices("GPU") else "CPU:0"
        info = tf.config.experimental.get_memory_info(device)
        return info["current"], info["peak"]

    run()
    # Without oneDNN's allocator it counts nothing on a CPU, and keeps no pages either.
    return Step(run, counted_bytes if counted_bytes()[1] else None, False)


def on_torch(loss: Callable, problem: Problem) -> Step:
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    floats = {
        k: torch.tensor(x, device=device, requires_grad=True) for k, x in problem.floats.items()
    }
    constants = {k: torch.tensor(x, device=device) for k, x in problem.constants.items()}

    def run() -> tuple:
        value = loss(floats, constants)
        gradients = torch.autograd.grad(value, list(floats.values()), allow_unused=True)
        return value.item(), dict(zip(floats, gradients, strict=True))

    def gpu_bytes() -> tuple[int, int]:
        return torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()

    return Step(run, gpu_bytes if device == "cuda" else None)


def make_step(loss: Callable, problem: Problem) -> Step:
    makers = {"jax": on_jax, "tensorflow": on_tensorflow, "torch": on_torch}
    return makers[os.environ["KERAS_BACKEND"]](loss, problem)
