"""What a ROCm program has code for, whether another GPU could run it, and copies that it can run."""
