"""Convolution: the problem, its solvers, and the choice among them."""
