"""A trained model, the trainer that makes it, and the folder that it is saved in."""
