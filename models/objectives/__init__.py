"""Models that compute their own loss, and the optimizers that they need."""
