"""A result store: its files, its tables, and finding damage in them. Imports neither Ray nor torch."""
