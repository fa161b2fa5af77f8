"""Concrete problems that make their own data, run through the public functions and check the results."""
