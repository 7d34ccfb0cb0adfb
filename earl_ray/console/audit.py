"""`earl-ray audit`."""

from earl_ray.console.output import check_target, write_csv
from earl_ray.results.choice import choose_trial
from earl_ray.results.load import load
from earl_ray.results.tables import from_parquet
from earl_ray.service.keepsakes import audit_of


def main(store: str, out: str, trial: str | None) -> int:
    results = load(store)
    row, target = choose_trial(results, trial), check_target(out, "suggested_label,score")
    audit = from_parquet(audit_of(results.stores[0], row, print))
    write_csv(audit.to_pandas(), target)
    rate = float(audit.schema.metadata[b"estimated_noise_rate"])
    print(f"Ranked the {len(audit):,} labels of trial {row['trial_id']}, likeliest wrong first, in {target}")
    print(f"Estimated noise rate: {rate:.3f}. Wrong labels on ambiguous samples are mostly not counted in it.")
    return 0
