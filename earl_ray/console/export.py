"""`earl-ray export`."""

from pathlib import Path

from earl_ray.console.output import terminate_as_interrupt
from earl_ray.models.export import write_export
from earl_ray.models.staging import new_folder
from earl_ray.results.card import BUFFER
from earl_ray.results.choice import choose_trial
from earl_ray.results.load import load
from earl_ray.service.artifacts import model_of


def main(store: str, out: str, trial: str | None, without_buffer: bool) -> int:
    """Write a stored trial's model to a new folder."""
    results = load(store)
    row = choose_trial(results, trial)
    with terminate_as_interrupt(), new_folder(Path(out).expanduser()) as folder:
        card = write_export(*model_of(results.stores[0], row, print), folder, with_buffer=not without_buffer)
        warn_of_buffer(folder)
    print(f"Exported trial {row['trial_id']} ({row['method']}, FAA {card.faa:.2f}) to {out}")
    return 0


def warn_of_buffer(folder: Path) -> None:
    """Tell the user if the export holds training samples."""
    if (folder / BUFFER).exists():
        print(
            f"{BUFFER} holds training samples, which update needs. "
            "Before you share the model, delete it or use --without-buffer."
        )
