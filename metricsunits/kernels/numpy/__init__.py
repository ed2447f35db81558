"""The back end that needs only NumPy. It is also the plainest statement of what each statistic is."""
