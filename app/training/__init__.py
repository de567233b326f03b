"""Hornwork's training loop and its parts, for a model of your own."""

import lazy_loader

# The command reads Recipe and Runtime before it may import Keras, which the other modules do.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
