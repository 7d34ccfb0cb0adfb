"""Reading stored trials, and comparing them. Imports neither Ray nor torch."""
