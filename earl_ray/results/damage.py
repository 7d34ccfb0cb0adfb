"""Finding what must leave a store for plain pandas to read it and for its trials to be whole."""

from dataclasses import dataclass, field

from pyarrow import fs

from earl_ray.results.card import BUFFER, CARD, TENSORS
from earl_ray.results.files import Files
from earl_ray.results.integrity import CheckedFiles
from earl_ray.results.layout import COLUMNS_FILE, MERGED_FILE, MODELS, trial_file, trial_of
from earl_ray.results.schema import COMPLETE, DETAIL_TABLES, SCHEMAS
from earl_ray.results.tables import TableReader
from earl_ray.results.words import counted

_TRIAL_TABLES = ("trials", *DETAIL_TABLES)
_MODEL_FILES = (CARD, TENSORS, BUFFER)
# How many names a message gives before it only counts.
_NAMES_SHOWN = 3


@dataclass
class Damage:
    """What is wrong with a store. Files are named by their path in it."""

    # Files in a table's folder that no sweep wrote.
    strays: list[str] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    # Whole files that are of no use without a damaged or missing one.
    orphans: list[str] = field(default_factory=list)
    lost_trials: set[str] = field(default_factory=set)

    @property
    def to_set_aside(self) -> list[str]:
        """The damaged files come last, so that a repair that is cut off is taken up again."""
        return [*self.strays, *self.orphans, *self.damaged]

    def describe(self) -> list[str]:
        """A sentence for each kind of fault."""
        kinds = {"stray file": self.strays, "damaged file": self.damaged, "missing file": self.missing}
        lines = [
            f"The store has {counted(len(names), kind)}: {_some(names)}." for kind, names in kinds.items() if names
        ]
        if self.lost_trials:
            lost = sorted(self.lost_trials)
            lines.append(f"{counted(len(lost), 'trial')} must run again: {_some(lost)}.")
        return lines


def find_damage(files: Files, reader: TableReader) -> Damage:
    """Look at every file of the store, and change none."""
    present = {name: entry for folder in (*SCHEMAS, MODELS) for name, entry in files.tree(folder).items()}
    damage = Damage(strays=[name for name in present if _is_stray(name)])
    for name in damage.strays:
        del present[name]
    damage.damaged = CheckedFiles(files).damaged(present)
    reader.reported.update(damage.damaged)
    _add_incomplete_trials(damage, present, files, reader)
    _add_incomplete_models(damage, present)
    return damage


def _is_stray(name: str) -> bool:
    folder, _, file_name = name.partition("/")
    return folder != MODELS and file_name not in (COLUMNS_FILE, MERGED_FILE) and not trial_of(folder, file_name)


def _add_incomplete_trials(damage: Damage, present: dict[str, fs.FileInfo], files: Files, reader: TableReader) -> None:
    """A trial's files count only together, and so do the files of a merge."""
    trials = reader.read("trials").select(["trial_id", "status"]).to_pylist()
    complete = {row["trial_id"] for row in trials if row["status"] in COMPLETE}
    merged = reader.merged_rows("trials")
    merged_rows = merged.rows.select(["trial_id", "status"]).to_pylist() if merged else []
    merged_complete = {row["trial_id"] for row in merged_rows if row["status"] in COMPLETE}
    damaged = set(damage.damaged)

    def check(file_name: str, needs_details: bool) -> bool:
        """Whether the files of this name are whole. If not, note what goes with them."""
        names = [f"{table}/{file_name}" for table in _TRIAL_TABLES]
        # Another sweep may have stored the trial since the folders were listed.
        missing = [name for name in names if needs_details and name not in present and not files.exists(name)]
        if not missing and damaged.isdisjoint(names):
            return True
        damage.missing += missing
        damage.orphans += [name for name in names if name in present and name not in damaged]
        return False

    has_merged_files = any(f"{table}/{MERGED_FILE}" in present for table in _TRIAL_TABLES)
    if not check(MERGED_FILE, needs_details=has_merged_files):
        damage.lost_trials |= {row["trial_id"] for row in merged_rows if _row_file(row["trial_id"]) not in present}
        merged_complete = set()
    for name in present:
        table, _, file_name = name.partition("/")
        if table not in _TRIAL_TABLES or not (trial_id := trial_of(table, file_name)):
            continue
        if trial_id in merged_complete:
            # Copied in from another store. Plain pandas would count the trial twice.
            damage.strays += [] if name in damaged else [name]
        elif table == "trials" and not check(file_name, needs_details=trial_id in complete):
            damage.lost_trials.add(trial_id)


def _add_incomplete_models(damage: Damage, present: dict[str, fs.FileInfo]) -> None:
    """A kept model's files count only together. Without them it is trained again when it is needed."""
    for name in damage.damaged:
        folder, _, file_name = name.rpartition("/")
        if folder.startswith(f"{MODELS}/") and file_name in _MODEL_FILES:
            others = [f"{folder}/{other}" for other in _MODEL_FILES]
            damage.orphans += [other for other in others if other in present and other not in damage.to_set_aside]


def _row_file(trial_id: str) -> str:
    return f"trials/{trial_file(trial_id)}"


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
