"""TensorFlow and torch have replicas, and no device mesh."""


def axes() -> tuple[dict[str, int], dict[str, int]]:
    return {}, {}


def process_count() -> int:
    return 1
