"""The readers, scores and endpoints that several tasks use."""
