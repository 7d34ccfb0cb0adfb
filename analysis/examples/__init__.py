"""Short worked examples. Each runs as `python -m analysis.examples.NAME STORE`."""
