"""The task `keypoints`."""
