"""Segments: rows that were sealed into plain Parquet files, sorted by series and step."""
