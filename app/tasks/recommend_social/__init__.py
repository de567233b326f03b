"""The task `recommend_social`."""
