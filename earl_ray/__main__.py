"""`python -m earl_ray` is `earl-ray`."""

import sys

from earl_ray.cli import main

if __name__ == "__main__":
    sys.exit(main())
