"""What `loop` needs to know of each framework."""
