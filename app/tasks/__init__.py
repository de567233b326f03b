"""The built-in tasks, and the pieces for writing a custom task."""

import lazy_loader

# Importing a task imports Keras, which `hornwork --help` and `--backend` must come before.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
