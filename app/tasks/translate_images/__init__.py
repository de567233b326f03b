"""The task `translate_images`."""
