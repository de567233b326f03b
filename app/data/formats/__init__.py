"""The formats in which labeling tools and public datasets store labels."""
