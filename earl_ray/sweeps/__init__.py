"""Deciding which trials to run, and keeping account of them. Imports Ray only through `cluster`, on use."""
