"""The task `stylize`."""
