"""The model that learns and predicts, and its folder on the disk. Nothing here learns from a true label."""
