"""One module per command or group of commands, each with a `register(app)`.

All are imported for `--help`, so they import the package's heavy parts only inside their functions.
"""
