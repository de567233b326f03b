"""Networks that read and write tokens."""
