"""The methods. A module or a package's `__init__` holds the recipe and its settings, and imports no torch."""
