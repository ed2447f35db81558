"""Master and slave logic, free of I/O, and the transports that carry it."""
