"""Every layer inside a model. Keras lists only a model's own, and none of a plain layer's."""

import keras


def sublayers(model: keras.Layer) -> list[keras.Layer]:
    """Return `model` and all the layers nested in it, each once."""
    layers, waiting = {}, [model]
    while waiting:
        layer = waiting.pop()
        if id(layer) not in layers:
            layers[id(layer)] = layer
            waiting += child_layers(layer)
    return list(layers.values())


def child_layers(layer: keras.Layer) -> list[keras.Layer]:
    """Return the layers that `layer` holds directly, each once, in the order that it got them."""
    children = {}
    for value in vars(layer).values():
        held = value.values() if isinstance(value, dict) else value
        items = held if isinstance(value, dict | list | tuple) else [value]
        children.update({id(x): x for x in items if isinstance(x, keras.Layer) and x is not layer})
    return list(children.values())
