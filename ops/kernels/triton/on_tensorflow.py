"""TensorFlow cannot call Triton, so it always takes the tiles."""


def is_ready() -> bool:
    return False
