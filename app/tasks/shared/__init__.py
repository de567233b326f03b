"""What two or more tasks use: flags in dataclasses, and behaviour in functions."""
