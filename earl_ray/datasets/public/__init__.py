"""A module or package for each public dataset, with its facts, its protocol and its addresses.

Planning imports these, so they import only `settings.dataset_facts`. Code that reads a dataset's own layout stands in
its package's `reader`. `settings/catalog.py` lists them all.
"""
