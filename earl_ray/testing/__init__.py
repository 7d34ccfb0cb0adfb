"""The contract that every method must keep, as a check that users can run on their own."""

from earl_ray.testing.contract import check_method

__all__ = ["check_method"]
