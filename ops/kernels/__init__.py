"""Tiled attention and softmax losses, each with a custom backward pass."""
