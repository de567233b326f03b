"""Trains small models on one and on two logical CPU devices, and prints their losses and weights.

It is a script because devices can be set up only before a framework starts.
"""

import contextlib
import json

import keras
import numpy as np

from hornwork import losses, models
from tests.support import BACKEND, integers, normal


def dense(inputs, outputs):
    layer = keras.layers.Dense(outputs, kernel_regularizer=keras.regularizers.L2(0.01))
    return keras.Sequential([keras.Input(inputs), layer])


def ohem():
    model, labels = dense((5, 2), 3), integers(3, 8, 5)
    labels[:2] = 255  # All of the first replica's share of the first batch.
    model.compile("sgd", losses.OHEMCrossEntropy(threshold=0.05, min_kept=4))
    return model, normal(8, 5, 2), labels


def landmarks():
    model = dense((2,), 3)
    model.compile("sgd", losses.LandmarkLoss(0.5))
    return model, normal(8, 2), normal(8, 3)


def margin():
    model = models.MarginClassifier(dense((2,), 3), 5, scale=4.0)
    model.build((None, 2))
    model.compile("sgd")
    return model, normal(8, 2), integers(5, 8)


def gan():
    model = models.GAN(dense((2,), 3), dense((3,), 1), "wgangp", critic_steps=2, ema_momentum=0.5)
    model.compile("sgd", "sgd")
    return model, normal(8, 3), None


def train(create, scope):
    keras.utils.set_random_seed(0)
    with scope():
        model, x, y = create()
        history = model.fit(x, y, batch_size=4, shuffle=False, verbose=0).history
    return np.concatenate([history["loss"], *(x.ravel() for x in model.get_weights())]).tolist()


def two_devices():
    if BACKEND == "jax":
        import jax

        jax.config.update("jax_num_cpu_devices", 2)
        return keras.distribution.DataParallel(devices=jax.devices("cpu")).scope
    import tensorflow as tf

    halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope


if __name__ == "__main__":
    scopes = contextlib.nullcontext, two_devices()
    problems = ohem, landmarks, margin, gan
    print(json.dumps({x.__name__: [train(x, scope) for scope in scopes] for x in problems}))
