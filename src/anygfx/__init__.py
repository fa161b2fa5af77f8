"""GPU math that works on the AMD GPU you have."""
