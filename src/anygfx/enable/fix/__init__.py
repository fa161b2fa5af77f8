"""`anygfx fix`: finds what a program loads, chooses a route to the GPU, and carries it out."""
