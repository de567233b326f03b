"""The class centres that the cosine layers hold."""

import keras


def add_centers(layer: keras.Layer, rows: int, width: int) -> keras.Variable:
    # A normal's directions are uniform, and its scale does not shrink with the class count.
    initializer = keras.initializers.RandomNormal(stddev=0.05)
    return layer.add_weight(
        name="centers", shape=(rows, width), initializer=initializer, autocast=False
    )
