"""A flight recorder for distributed training and other iterative numeric runs."""

__version__ = "0.1.0"
