"""The layouts that each dataset comes in: how each is recognised and read."""
