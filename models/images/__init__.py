"""Networks that make images, masks and heatmaps."""
