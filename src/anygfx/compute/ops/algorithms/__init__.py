"""Scans, sorts, searches and accumulating scatters as functions of expression values, for every front end.

Axes count from 0, and callers have checked them. No function waits for the GPU.
"""
