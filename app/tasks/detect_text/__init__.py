"""The task `detect_text`."""
