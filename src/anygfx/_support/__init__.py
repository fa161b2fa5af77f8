"""Errors, limits, and the little plumbing that no library has."""
