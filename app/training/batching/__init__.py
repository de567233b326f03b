"""Builds batches from examples and feeds them to the training step."""
