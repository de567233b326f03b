"""Hornwork against dense Keras forms and against peers. Run `python -m benchmarks --help`."""
