"""Executing real AMD machine code on a CPU, under anygfx or under stock ROCm."""
