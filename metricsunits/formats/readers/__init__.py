"""One module for each format that `load` opens."""
