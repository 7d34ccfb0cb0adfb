"""`earl-ray audit`."""

from earl_ray.console.output import CsvOutput
from earl_ray.results.choice import choose_trial
from earl_ray.results.load import load
from earl_ray.results.tables import from_parquet
from earl_ray.service.artifacts import audit_of


def main(store: str, out: str, trial: str | None) -> int:
    """Write a stored trial's training labels to a CSV file, likeliest wrong first."""
    results = load(store)
    row = choose_trial(results, trial)
    output = CsvOutput(out, "audit")
    audit = from_parquet(audit_of(results.stores[0], row, print))
    output.write(audit.to_pandas())
    rate = float(audit.schema.metadata[b"estimated_noise_rate"])
    print(f"Ranked the {len(audit):,} labels of trial {row['trial_id']}, likeliest wrong first, in {output.path}")
    print(f"Estimated noise rate: {rate:.3f}. Wrong labels on ambiguous samples are mostly not counted in it.")
    return 0
