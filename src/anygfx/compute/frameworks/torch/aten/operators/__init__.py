"""Lowerings, decompositions and kernels, by subject. Every module here is loaded with the device."""
