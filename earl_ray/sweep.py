"""`python -m earl_ray.sweep SEARCH.yaml`, the same as `earl-ray sweep`."""

import sys

from earl_ray.cli import main

if __name__ == "__main__":
    sys.exit(main(["sweep", *sys.argv[1:]]))
