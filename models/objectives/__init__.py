"""Models that work out their own loss, and the optimizers that they need."""
