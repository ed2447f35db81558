"""`load`, a reader for each outside format, and the exports."""
