"""The task `recommend_next`."""
