"""Each operation in float64 NumPy, with the error that its types and lengths allow. Only checks use these."""
