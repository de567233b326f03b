"""Hornwork: the layers and losses that Keras 3 lacks, and one command that trains with them."""

import lazy_loader

__version__ = "0.1.0"

# Importing Keras fixes its backend, so that must wait until --backend has been read.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
