"""Proving a port by running the user's own command on virtual GPUs."""
