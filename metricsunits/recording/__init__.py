"""`Recording`, and a recorder each for arrays, scalars, spans and the system."""
