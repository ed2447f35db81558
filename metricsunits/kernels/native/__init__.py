"""The back end that measures arrays in one pass of machine code."""
