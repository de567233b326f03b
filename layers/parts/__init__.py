"""Building blocks of the public layers."""
