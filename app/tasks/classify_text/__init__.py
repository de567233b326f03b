"""The task `classify_text`."""
