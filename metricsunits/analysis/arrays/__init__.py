"""Arrays and scalars as curves over the run."""
