"""The back end that measures tensors on their own device, with batched torch operations."""
