"""The training loop and its parts. Nothing here sees a true label or a test sample."""
