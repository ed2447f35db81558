"""The journal: a folder for each writer, with its records and its append-only files of rows."""
