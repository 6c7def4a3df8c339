"""Models of machines, and the files that describe them."""
