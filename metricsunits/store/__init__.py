"""Table schemas, `Results`, the journal and the results pickle."""
