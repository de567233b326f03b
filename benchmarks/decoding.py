"""Greedy decoding by a language model, with its cache and without."""

import statistics
import time
from typing import Any

import keras
import numpy as np
from keras import ops
from keras_nlp import samplers

from hornwork.models.text import decoding
from hornwork.models.text.continuation import Continuation
from hornwork.models.text.transformer_xl import TransformerXL
from hornwork.training import devices, inference

_TOKENS = 512


def _uncached(network: TransformerXL, prompts: dict[str, Any]) -> dict[str, Any]:
    """A whole pass for each token, as a compiled loop of fixed shapes must make it."""

    def step(token: Any, tokens: Any, index: Any) -> tuple:
        tokens = ops.where(ops.equal(ops.arange(_TOKENS, dtype="int32"), index), token, tokens)
        x = ops.take(network.features(tokens), ops.reshape(index, (1,)), axis=1)
        return network.log_probabilities(x)[:, 0], tokens

    tokens = ops.pad(prompts["tokens"], [(0, 0), (0, _TOKENS - 1)])
    tokens, _ = decoding.decode(samplers.GreedySampler(), network, step, tokens, tokens, 1, None)
    return {"tokens": tokens}


def cached_and_uncached() -> dict[str, float]:
    """Seconds for one text, with the network of the tiny_shakespeare preset."""
    keras.utils.set_random_seed(0)
    network = TransformerXL(69, 128, 3, 4, max_distance=64)
    cached = Continuation(network, samplers.GreedySampler(), _TOKENS - 1, window=_TOKENS)
    ones = np.ones((1, 1), "int32")
    prompts = {"tokens": ones * 9, "is_real": ones, "seeds": ones[0]}
    sides: dict[str, tuple] = {
        "cached": (cached, prompts),
        "uncached": (network, prompts, _uncached),
    }
    with devices.current().scope():  # It keeps the compiled functions.
        np.testing.assert_array_equal(*(inference.call(*x)["tokens"] for x in sides.values()))
        seconds: dict[str, list[float]] = {name: [] for name in sides}
        for name in [*sides] * 3:
            start = time.perf_counter()
            inference.call(*sides[name])
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(x) for name, x in seconds.items()}
