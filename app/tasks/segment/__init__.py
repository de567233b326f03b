"""The task `segment`."""
