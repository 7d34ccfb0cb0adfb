"""The model that learns and predicts, and its folder on the disk. Nothing here sees a true label."""
