"""Hornwork's training loop and its parts, for a model of your own."""

import lazy_loader

# Imports are lazy, because the command reads Recipe and Runtime before it may import Keras.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
