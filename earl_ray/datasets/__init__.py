"""The public datasets, and gathering all that a trial reads."""
