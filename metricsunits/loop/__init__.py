"""`watch` and `time_loader`, for loops that the user owns."""
