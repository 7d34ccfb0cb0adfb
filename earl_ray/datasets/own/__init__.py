"""A user's own labelled data, from class folders or from tables."""
