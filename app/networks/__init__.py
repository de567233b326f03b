"""Backbones, text encoders and heads, each built from its own options."""
