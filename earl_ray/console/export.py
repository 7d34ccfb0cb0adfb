"""`earl-ray export`."""

from pathlib import Path

from earl_ray.console.output import terminate_as_interrupt
from earl_ray.console.predict import warn_of_calibration
from earl_ray.importing import import_quickly
from earl_ray.model.card import Card
from earl_ray.model.export import what_it_holds, write_export
from earl_ray.model.staging import new_folder
from earl_ray.results.choice import choose_trial
from earl_ray.results.load import load
from earl_ray.sweeps.artifacts import model_of


def main(store: str, out: str, trial: str | None, without_buffer: bool) -> int:
    """Write a stored trial's model to a new folder."""
    results = load(store)
    row = choose_trial(results, trial)
    with terminate_as_interrupt(), new_folder(Path(out).expanduser()) as folder:
        files, weights = model_of(results.stores[0], row, print)
        import_exporter()
        card = write_export(files, weights, folder, with_buffer=not without_buffer)
        warn_of_buffer(folder, card, not without_buffer)
    tested = "not tested" if card.faa is None else f"FAA {card.faa:.2f}"
    print(f"Exported trial {row['trial_id']} ({row['method']}, {tested}) to {out}")
    warn_of_calibration(card)
    return 0


def import_exporter() -> None:
    """`torch.export` would import this by itself, in twice the time."""
    import_quickly("torch._dynamo")


def warn_of_buffer(folder: Path, card: Card, with_buffer: bool) -> None:
    """Tell the user if the export holds training samples, or what could give them away."""
    if with_buffer and (held := what_it_holds(folder, card)):
        print(f"{held} Before you share the model, write it with --without-buffer.")
