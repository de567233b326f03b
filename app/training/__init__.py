"""The training loop, its runtime, recipe and callbacks."""
