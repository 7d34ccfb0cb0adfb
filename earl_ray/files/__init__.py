"""Folders and files on a disk or in a bucket. A fault in one is a ValueError with a message for the user."""
