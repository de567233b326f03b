"""What the public layers are made of."""
