"""Samples in their stored form."""
