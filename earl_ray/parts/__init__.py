"""Parts that several methods share. A package's `__init__` declares them and their settings, and imports no torch."""
