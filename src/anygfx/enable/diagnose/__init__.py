"""What is wrong with a machine, and what a failure means."""
