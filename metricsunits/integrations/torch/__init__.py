"""PyTorch: its modules, optimizers, loss scalers, sharding and data loaders."""
