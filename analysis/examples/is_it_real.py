"""Means over seeds, and whether each cell really differs from ER-ACE, over one or more stores."""

import sys

import earl_ray


def main(*stores: str) -> None:
    """Print the summary, and then the comparisons in FAA and in purity."""
    results = earl_ray.load(*stores)
    print(earl_ray.summarise(results).loc[:, :"purity_sd"].round(2).to_string(index=False))
    for measure in ("faa", "purity"):
        differences = earl_ray.compare(results, baseline={"method": "er_ace"}, measure=measure)
        print(f"\n{measure}", differences.round(3).to_string(index=False), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
