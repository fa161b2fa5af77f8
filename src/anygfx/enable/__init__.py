"""Finding why a stock ROCm program won't run on a GPU, and making it run."""
