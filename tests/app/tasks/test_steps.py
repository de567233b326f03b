"""Every task trains on the backend that this process has: under XLA, unless that is torch."""

import math

import numpy as np
import pytest

from hornwork.tasks import fitting, registry
from hornwork.tasks.base import resolve
from hornwork.training import Runtime
from hornwork.training.batching.prefetcher import BatchPrefetcher
from tests.support import BACKEND


@pytest.mark.slow
@pytest.mark.parametrize("name", registry.TASKS)
def test_a_step_moves_the_weights(name, tiny_tasks):
    task = resolve(tiny_tasks[name])
    with Runtime(jit_compile="auto" if BACKEND == "torch" else "on").scope():
        training, _, metadata = task.read_training(0)
        model, trainer, batches, setup = fitting.prepare(task, training, metadata, seed=0)
        if setup.initialize:
            setup.initialize(0)
        before = [x.numpy().copy() for x in model.trainable_weights]
        with BatchPrefetcher(batches, range(2)) as feed:  # The first update has a rate of 0.
            feed.wait_for(1)
            (loss,) = trainer.fit(feed.dataset, shuffle=False, verbose=0).history["loss"]
    assert trainer.jit_compile == (BACKEND != "torch")
    assert math.isfinite(loss)
    after = [x.numpy() for x in model.trainable_weights]
    assert any(np.any(a != b) for a, b in zip(before, after, strict=True))
    if BACKEND == "tensorflow":  # It keeps those on the host, out of reach of XLA on a GPU.
        variables = trainer.variables + trainer.optimizer.variables + trainer.metrics_variables
        assert not [x.path for x in variables if x.dtype == "int32"]
