"""Errors, logging, files and the run directory. Imports no other package of `app/`."""
