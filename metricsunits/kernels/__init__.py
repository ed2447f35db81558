"""Measure arrays in one pass. `meter.Meter` is the way in; `native/` is the source of the machine code."""
