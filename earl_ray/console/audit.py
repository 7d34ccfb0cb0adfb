"""`earl-ray audit`."""

from pathlib import Path

import pandas as pd

from earl_ray.console.options import only_label_column
from earl_ray.console.output import CsvOutput
from earl_ray.datasets.own.corrections import verified_labels
from earl_ray.datasets.own.describing import with_samples
from earl_ray.datasets.own.verified import VERIFIED
from earl_ray.errors import InputError
from earl_ray.files.reading import list_location, reading
from earl_ray.plurals import counted, listed
from earl_ray.results.choice import choose_trial
from earl_ray.results.load import load
from earl_ray.store.model_files import CARD
from earl_ray.store.tables import from_parquet
from earl_ray.sweeps.artifacts import audit_of, data_to_show
from earl_ray.trust.checking import (
    CONFIDENCE,
    RANDOM_CHECK,
    calibrated_on,
    class_names_in,
    estimate_noise,
    marked_for_checking,
    with_earlier_labels,
    with_verified_labels,
)


def main(
    store: str, source: str | None, out: str, trial: str | None, checked: str | None, assignments: list[str]
) -> int:
    """Write labels to a CSV file, likeliest wrong first: a stored trial's, or new ones as an export judges them."""
    if checked:
        with reading(f"--checked: cannot read {checked}"):
            list_location(checked)
    corrections, earlier = None, None
    if source is None:
        if (Path(store).expanduser() / CARD).is_file():
            raise InputError(f"{store} is an export. Give the labelled data that it is to judge: audit MODEL_DIR DATA.")
        if assignments:
            raise InputError("--set: a stored trial is audited as it ran. Leave it out.")
        results = load(store)
        row = choose_trial(results, trial)
        output = CsvOutput(out, "audit")
        stored = from_parquet(audit_of(results.stores[0], row, print))
        audit, corrections = marked_for_checking(stored.to_pandas()), row.get("corrections")
        if dataset := data_to_show(row, print):
            audit = with_samples(audit, dataset)
            earlier = verified_labels(dataset) if corrections else None
        lower_bound, whose = float(stored.schema.metadata[b"estimated_noise_rate"]), f"trial {row['trial_id']}"
    else:
        if trial:
            raise InputError("--trial chooses among a store's trials, and an export has only one. Leave it out.")
        label_column = only_label_column(assignments)
        output = CsvOutput(out, "audit")
        audit, lower_bound = _audit_with_export(Path(store).expanduser(), source, label_column)
        whose = source

    ranked = len(audit)
    if earlier is not None:
        audit = with_earlier_labels(audit, earlier)
    elif corrections and checked:
        raise InputError(
            "--checked: this trial's labels are corrected, and the data's own cannot be read as they were. "
            "Audit a trial without corrections, or one of the files as they are now."
        )
    if checked:
        # The ranking is of the corrected labels, so the checks that corrected them cannot calibrate it.
        was_checked = audit[VERIFIED] != ""
        with reading(f"--checked: cannot use {checked}"):
            audit = with_verified_labels(audit, checked)
        audit = calibrated_on(audit, (audit[VERIFIED] != "") & ~was_checked)
    output.write(audit)
    print(f"Ranked the {ranked:,} labels of {whose}, likeliest wrong first, in {output.path}")
    print(f"Lower bound on the noise rate: {lower_bound:.3f}. It misses wrong labels on ambiguous samples.")
    if earlier is not None:
        print(
            f"The ranking and the bound are of the corrected labels. The file keeps the {len(earlier):,} verified "
            "labels beside the data's own, so it can replace the earlier corrections."
        )
    elif corrections:
        print(f"The file lacks the earlier verified labels, so it cannot replace {corrections}. Add new ones there.")
        return 0
    if checked:
        print(_on_checked_labels(audit[:ranked], is_corrected=bool(corrections)))
    else:
        print(f"To measure the rate and to calibrate probability_wrong, {_how_to_check(audit)}")
    return 0


def _audit_with_export(folder: Path, source: str, label_column: str | None) -> tuple[pd.DataFrame, float]:
    # Imported here, because a stored audit needs no torch.
    from earl_ray.console.predict import warn_of_calibration
    from earl_ray.model.model import Model
    from earl_ray.serving.audit import audit_new_labels

    with Model.opened(folder, note=print) as model:
        model.caches_features = True
        audit, lower_bound = audit_new_labels(model, source, label_column, print)
    is_judged = audit["probability_wrong"].notna()
    unknown = [f"{name!r} ({count:,})" for name, count in audit["label"][~is_judged].value_counts().items()]
    if not is_judged.any():
        raise InputError(
            f"The model knows none of the classes of {source}, so it cannot judge them: {listed(unknown)}."
        )
    if unknown:
        print(f"Labels of classes that the model lacks are not judged, and come last: {listed(unknown)}.")
    if model.calibration:
        warn_of_calibration(model.saved.card)
    return audit, lower_bound


def _how_to_check(audit: pd.DataFrame) -> str:
    rows = counted(int(audit[RANDOM_CHECK].sum()), "row")
    return f"fill in {VERIFIED} for the {rows} marked in {RANDOM_CHECK}, and give that file as --checked."


def _on_checked_labels(audit: pd.DataFrame, is_corrected: bool) -> str:
    verified = audit[audit[VERIFIED] != ""]
    lines = [f"Wrong among all {len(verified):,} checked labels: {(verified[VERIFIED] != verified['label']).sum():,}."]
    if others := sorted(set(verified[VERIFIED]) - class_names_in(audit)):
        lines.append(f"Verified labels that are no class here count as wrong: {listed(list(map(repr, others)))}.")
    rate = "Noise rate before the corrections" if is_corrected else "Noise rate"
    if (estimate := estimate_noise(audit, is_corrected=is_corrected)) is None:
        lines.append(f"They are no random sample, so they give no noise rate. For that, {_how_to_check(audit)}")
    elif estimate.checked == len(audit):
        lines.append(f"{rate}: {estimate.rate:.3f}.")
    else:
        sample = "in the marked sample" if estimate.is_marked else "rows that are taken for a random sample"
        lines.append(
            f"{rate}: {estimate.rate:.3f}, with a {CONFIDENCE:.0%} interval of {estimate.low:.3f} to "
            f"{estimate.high:.3f}, from {estimate.wrong:,} wrong of {estimate.checked:,} {sample}."
        )
    return "\n".join(lines)
