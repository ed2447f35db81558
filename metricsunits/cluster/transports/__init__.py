"""What moves messages: Twisted for local and remote slaves, and Dask."""
