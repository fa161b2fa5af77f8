"""Someone else's ROCm: what it has code for, why it fails, and copies that work."""
