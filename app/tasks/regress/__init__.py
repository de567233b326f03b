"""The task `regress`."""
