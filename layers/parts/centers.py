"""The class centres that the cosine layers hold."""

import keras

# A normal's directions are uniform, and its scale does not shrink with the class count.
DEVIATION = 0.05


def add_centers(layer: keras.Layer, rows: int, width: int) -> keras.Variable:
    initializer = keras.initializers.RandomNormal(stddev=DEVIATION)
    return layer.add_weight(
        name="centers", shape=(rows, width), initializer=initializer, autocast=False
    )
