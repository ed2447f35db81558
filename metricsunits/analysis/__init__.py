"""Pure functions from tables to figures and findings."""
