"""Units that measure and append rows to tables."""
