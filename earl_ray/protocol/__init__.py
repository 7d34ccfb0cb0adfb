"""From a dataset to a stream of tasks with noisy labels, in NumPy."""
