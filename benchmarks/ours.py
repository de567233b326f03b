"""Hornwork's side. Each function gives a loss of (floats, constants)."""

from collections.abc import Callable

import keras
from keras import ops

from benchmarks.dense import mean_square
from benchmarks.workloads import Problem
from hornwork import layers, losses


def _through(layer: keras.Layer, problem: Problem, reduce: Callable) -> Callable:
    layer.dtype_policy = problem.precision
    layer.build(problem.floats["x"].shape)

    def loss(floats: dict, constants: dict) -> object:
        with keras.StatelessScope([(weight, floats[weight.name]) for weight in layer.weights]):
            return reduce(layer(floats["x"], **constants))

    return loss


def margin(problem: Problem) -> Callable:
    return _through(layers.MarginSoftmaxHead(len(problem.floats["centers"])), problem, ops.mean)


def ohem(problem: Problem) -> Callable:
    loss = losses.OHEMCrossEntropy(**problem.options)
    return lambda floats, constants: loss(constants["labels"], ops.cast(floats["x"], problem.dtype))


def softmax(problem: Problem) -> Callable:
    return _through(layers.LinearSoftmaxHead(len(problem.floats["bias"])), problem, ops.mean)


def relative(problem: Problem) -> Callable:
    return _through(layers.RelativeAttention(8, 64), problem, mean_square)


def relational(problem: Problem) -> Callable:
    return _through(layers.RelationalAttention(8, 32, 33), problem, mean_square)


def non_local(problem: Problem) -> Callable:
    return _through(layers.NonLocal(**problem.options), problem, mean_square)
