"""The public Array, and the functions that make one."""
