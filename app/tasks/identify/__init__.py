"""The task `identify`."""
