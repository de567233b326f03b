"""The task `classify_audio`."""
