"""A report with a section of your own, and a published value beside a cell. It goes into ./report."""

import sys
from typing import Any

import earl_ray
from earl_ray.report.parts import Section, Table

# Table 2 of the EARL paper. A real check would hold the whole protocol.
PROTOCOL = {"dataset": "cifar100", "noise": "symmetric", "noise_rate": 0.4, "buffer_size": 2000, "backbone": "resnet18"}
PUBLISHED = {"earl": "40.35 ± 0.25", "er_ace": "22.20 ± 0.72"}


def published(trial: dict[str, Any]) -> str | None:
    """The paper's FAA for a trial that follows its protocol."""
    return PUBLISHED.get(trial["method"]) if PROTOCOL.items() <= trial.items() else None


def main(store: str) -> None:
    """Write the report with a table of the five slowest trials."""
    results = earl_ray.load(store)
    slowest = results.trials.nlargest(5, "train_seconds")
    rows = [[trial["trial_id"], trial["method"], f"{trial['train_seconds']:.1f}"] for _, trial in slowest.iterrows()]
    cost = Section("Cost", [Table("slowest", "The slowest trials", ["Trial", "Method", "Seconds"], rows)])
    print(earl_ray.write_report(results, "report", published=published, extra=[cost]))


if __name__ == "__main__":
    main(sys.argv[1])
