"""The run folder: table schemas, the journal and the results pickle."""
