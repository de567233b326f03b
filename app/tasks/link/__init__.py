"""The task `link`."""
