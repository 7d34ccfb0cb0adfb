"""Datasets, label noise and task streams, in NumPy."""
