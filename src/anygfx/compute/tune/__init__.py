"""The tuner: what it can tune, the search, and the record of its results."""
