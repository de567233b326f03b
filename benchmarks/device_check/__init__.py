"""Checks and times Hornwork on this machine's first device. It needs only Keras and one backend."""
