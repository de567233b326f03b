"""The device mesh. The docstring of `hornwork.ops.backends` lists its operations."""
