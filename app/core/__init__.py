"""Errors, the console, files and the run directory. It imports nothing else of the runner."""
