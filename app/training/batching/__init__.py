"""From examples to batches, and from batches to the training step."""
