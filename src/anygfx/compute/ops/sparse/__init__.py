"""Products of sparse matrices with dense arrays."""
