"""The `serve` command: a run's `predict` over HTTP."""

from hornwork.serving.command import serve

__all__ = ["serve"]
