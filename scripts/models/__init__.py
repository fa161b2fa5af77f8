"""The scenarios of check_models.py."""
