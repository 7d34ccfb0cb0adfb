"""A stored trial's model and audit: as they were kept, or by training that one trial again."""

from collections.abc import Callable
from dataclasses import replace

from earl_ray.cache.weights import Weights, find_weights
from earl_ray.datasets.assets import AssetLoader, NotHere
from earl_ray.errors import InputError, SweepError
from earl_ray.samples.dataset import Dataset
from earl_ray.settings.backbones import is_pretrained
from earl_ray.settings.catalog import facts_of
from earl_ray.store.model_files import AUDIT, BUFFER, CARD, SUSPECTS, TENSORS
from earl_ray.store.schema import Row
from earl_ray.store.store import Store
from earl_ray.sweeps.repeat import settings_to_repeat
from earl_ray.sweeps.single import execute_here
from earl_ray.trial.plan import plan_trial

Note = Callable[[str], None]


def model_of(store: Store, row: Row, note: Note) -> tuple[dict[str, bytes], Weights | None]:
    """The files of the trial's model by name, and the pretrained weights that it was built on."""
    weights = find_weights("backbone", row["backbone"], may_download=True) if is_pretrained(row["backbone"]) else None
    if weights and weights.revision != row["weights_revision"]:
        raise InputError(f"The files of {row['backbone']} are no longer those that the trial ran with.")
    kept = {name: content for name in (CARD, TENSORS, BUFFER) if (content := store.kept(row["trial_id"], name))}
    return kept if CARD in kept else _train_again(store, row, note), weights


def audit_of(store: Store, row: Row, note: Note) -> bytes:
    """The trial's audit as a Parquet file. One that had to be computed is added to the store."""
    if kept := store.kept(row["trial_id"], AUDIT):
        return kept
    files = _train_again(store, row, note)
    try:
        store.keep(row["trial_id"], {name: files[name] for name in (SUSPECTS, AUDIT)})
    except OSError as error:
        note(f"The store cannot be written to, so its report will not show this audit: {error}")
    return files[AUDIT]


def data_to_show(row: Row, note: Note) -> Dataset | None:
    """The trial's data, which the store does not hold. None if it has changed, or an audit can show nothing of it."""
    facts = facts_of(row["dataset"])
    if not facts.is_custom and facts.kind != "text":
        return None
    try:
        dataset = AssetLoader().dataset(row, row["image_size"])
    except (InputError, NotHere):
        dataset = None
    if dataset is None or dataset.fingerprint != row["data_fingerprint"]:
        what = "data or its corrections file" if row.get("corrections") else "data"
        note(f"The trial's {what} has moved or changed since it ran, so the file cannot show the samples themselves.")
        return None
    return dataset


def _train_again(store: Store, row: Row, note: Note) -> dict[str, bytes]:
    from earl_ray.learn.hardware import keep_freed_memory, using_threads

    loader = AssetLoader(stores=[store])
    loader.allow_downloads()
    settings = loader.settings(settings_to_repeat(row, {}))
    trial = plan_trial(*loader.gather(replace(settings, save_model=True)))
    if trial.id != row["trial_id"]:
        raise InputError(
            f"Trial {row['trial_id']} kept no model, and cannot be trained again: its data, weights or method have "
            "changed since. Run the search again, with save_model: true."
        )
    note(f"Trial {trial.id} kept no model, so it is trained again. That took {row['train_seconds']:,.0f} seconds.")
    keep_freed_memory()
    # The number of threads changes the rounding.
    with using_threads(row["threads"]):
        result = execute_here(trial, loader, None, lambda share: None, note)
    if result.row["status"] != "finished":
        raise SweepError(f"On this machine the trial did not finish. {result.row['error']}")
    if result.row["faa"] != row["faa"]:
        note(f"Rounding differs here, so this model's FAA is {result.row['faa']:.2f}, not {row['faa']:.2f}.")
    return result.files
