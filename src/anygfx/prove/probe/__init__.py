"""Runs single instructions on a card and on the virtual GPU, and lists where the two differ."""
