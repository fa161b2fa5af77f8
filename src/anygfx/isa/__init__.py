"""The instruction set: how each instruction is encoded, and what it does."""
