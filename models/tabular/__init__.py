"""Networks on rows, molecules, ratings and histories."""
