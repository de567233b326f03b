"""Command-line flags made from dataclass fields. Nothing here imports Keras."""

__all__: list[str] = []
