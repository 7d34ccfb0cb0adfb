"""What a user may ask for, and how it is checked. Imports neither Ray nor torch."""
