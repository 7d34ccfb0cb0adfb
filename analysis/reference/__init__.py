"""Writes docs/reference from the code, so that the two cannot disagree."""
