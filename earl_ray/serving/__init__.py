"""A saved model at work on a user's files: predicting them, auditing their labels, and learning from them."""
