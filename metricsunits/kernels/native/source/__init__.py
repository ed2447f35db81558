"""The numba source of the machine code. It is imported only when the cache lacks a kernel."""
