"""The numba source of the kernels. It is imported only when `machine_code` finds nothing in its cache."""
