"""The public Array, and the functions that check a call and hand it to an operation."""

# Array and the functions import each other, which works only if it goes first.
from anygfx.compute.array import array as array
