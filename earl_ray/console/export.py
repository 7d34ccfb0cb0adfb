"""`earl-ray export`."""

from pathlib import Path

from earl_ray.models.export import write_export
from earl_ray.models.folder import new_folder
from earl_ray.results.card import BUFFER
from earl_ray.results.choice import choose_trial
from earl_ray.results.load import load
from earl_ray.service.keepsakes import model_of


def main(store: str, out: str, trial: str | None, without_buffer: bool) -> int:
    results = load(store)
    row = choose_trial(results, trial)
    with new_folder(Path(out).expanduser()) as folder:
        card = write_export(*model_of(results.stores[0], row, print), folder, with_buffer=not without_buffer)
        warn_of_buffer(folder)
    print(f"Exported trial {row['trial_id']} ({row['method']}, FAA {card.faa:.2f}) to {out}")
    return 0


def warn_of_buffer(folder: Path) -> None:
    if (folder / BUFFER).exists():
        print(
            f"{BUFFER} holds training samples, which update needs. "
            "Before you share the model, delete it or use --without-buffer."
        )
