"""A convolutional generator and critic (Radford et al., 2016), for pixels from −1 to 1."""

import keras
from keras import layers, ops

_MOST_CHANNELS = 512


def _sides(size: int) -> list[int]:
    """Return the sizes from `size` down, halving while the result is whole and at least 4."""
    return [size] if size % 2 or size < 8 else [size, *_sides(size // 2)]


def _channels(width: int, level: int) -> int:
    return min(width * 2**level, _MOST_CHANNELS)


def generator(size: int, width: int, noise_size: int, classes: int) -> keras.Model:
    """Build a generator that takes noise, or `[noise, labels]` if `classes` is above 0."""
    inputs = [x := keras.Input((noise_size,), name="noise")]
    if classes:
        inputs.append(labels := keras.Input((), dtype="int32", name="labels"))
        like_noise = keras.initializers.RandomNormal(stddev=1.0)
        codes = layers.Embedding(classes, noise_size, like_noise, name="classes_of_generator")
        x = layers.Concatenate()([x, codes(labels)])
    sides = _sides(size)
    shape = (sides[-1], sides[-1], _channels(width, len(sides) - 1))
    x = layers.Reshape(shape)(layers.Dense(shape[0] * shape[1] * shape[2], name="first_map")(x))
    for level in reversed(range(len(sides) - 1)):
        x = layers.UpSampling2D()(layers.LeakyReLU(0.2)(x))
        x = layers.Conv2D(_channels(width, level), 3, padding="same", name=f"up{level}")(x)
    to_pixels = layers.Conv2D(3, 3, padding="same", activation="tanh", name="pixels")
    outputs = to_pixels(layers.LeakyReLU(0.2)(x))
    return keras.Model(inputs if classes else inputs[0], outputs, name="generator")


def critic(size: int, width: int, classes: int, is_bounded: bool) -> keras.Model:
    """Build a critic, conditioned on any labels by projection (Miyato and Koyama, 2018).

    `is_bounded` puts a max-norm constraint on the weights.
    """

    def limit(*axes: int) -> keras.constraints.Constraint | None:
        return keras.constraints.MaxNorm(1.0, list(axes)) if is_bounded else None

    inputs = [x := keras.Input((size, size, 3), name="images")]
    for level in range(1, max(len(_sides(size)), 2)):
        options = {"kernel_constraint": limit(0, 1, 2), "name": f"down{level}"}
        x = layers.Conv2D(_channels(width, level), 4, 2, "same", **options)(x)
        x = layers.LeakyReLU(0.2)(x)
    features = layers.Dense(8 * width, kernel_constraint=limit(0), name="features")
    x = layers.LeakyReLU(0.2)(features(layers.Flatten()(x)))
    scores = layers.Dense(1, kernel_constraint=limit(0), name="score")(x)
    if classes:
        inputs.append(labels := keras.Input((), dtype="int32", name="labels"))
        codes = layers.Embedding(
            classes, 8 * width, embeddings_constraint=limit(1), name="classes_of_critic"
        )
        scores = scores + ops.sum(codes(labels) * x, axis=1, keepdims=True)
    return keras.Model(inputs if classes else inputs[0], scores, name="critic")
