"""Tensile's logic files, and libraries of our kernels that stock rocBLAS loads."""
