"""The store and what is computed from it. Imports neither Ray nor torch."""
