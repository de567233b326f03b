"""Attention and softmax losses in tiles, each with a written-out backward pass."""
