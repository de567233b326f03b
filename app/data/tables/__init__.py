"""Tables, and the numbers, categories and ids in them."""
