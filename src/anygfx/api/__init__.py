"""The public Array, and the functions that check a call and hand it to an operation."""
