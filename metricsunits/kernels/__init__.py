"""The statistics of an array, how they merge, and the `Meter` of each back end."""
