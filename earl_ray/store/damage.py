"""Finding what must leave a store for plain pandas to read it and for its trials to be whole."""

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import fs

from earl_ray.plurals import counted
from earl_ray.store.files import Files
from earl_ray.store.integrity import CheckedFiles
from earl_ray.store.layout import COLUMNS_FILE, MERGED_FILE, MODELS, trial_file, trial_of
from earl_ray.store.model_files import AUDIT, BUFFER, CARD, SUSPECTS, TENSORS
from earl_ray.store.schema import COMPLETE, DETAIL_TABLES, OPTIONAL_TABLES, SCHEMAS
from earl_ray.store.tables import TableReader

# A store's files, by their path in it.
Entries = dict[str, fs.FileInfo]

_USUAL_TABLES = ("trials", *DETAIL_TABLES)
_TRIAL_TABLES = (*_USUAL_TABLES, *OPTIONAL_TABLES)
_MODEL_FILES = (CARD, TENSORS, BUFFER)
_KEPT_FILE = re.compile(f"{MODELS}/[0-9a-f]{{20}}/({'|'.join(map(re.escape, (*_MODEL_FILES, AUDIT, SUSPECTS)))})")
# In a bucket no lock keeps a repair from seeing a trial half stored. Storing one never takes this long.
_LONGEST_COMMIT_SECONDS = 3600
# How many names a message gives before it only counts.
_NAMES_SHOWN = 3


@dataclass
class Damage:
    """What is wrong with a store. Files are named by their path in it."""

    # Files in a table's folder that no sweep wrote.
    strays: list[str] = field(default_factory=list)
    damaged: set[str] = field(default_factory=set)
    missing: list[str] = field(default_factory=list)
    # Details of a trial whose row was never written.
    leftovers: list[str] = field(default_factory=list)
    # Files that are of no use without a damaged or missing one.
    orphans: list[str] = field(default_factory=list)
    lost_trials: set[str] = field(default_factory=set)

    @property
    def to_set_aside(self) -> list[str]:
        """The damaged files come last, so that a repair that is cut off is taken up again."""
        others = [name for name in (*self.strays, *self.leftovers, *self.orphans) if name not in self.damaged]
        return [*dict.fromkeys(others), *sorted(self.damaged)]

    def describe(self) -> list[str]:
        """A sentence for each kind of fault."""
        kinds = {
            "stray file": self.strays,
            "damaged file": sorted(self.damaged),
            "missing file": self.missing,
            "leftover file": self.leftovers,
        }
        lines = [
            f"The store has {counted(len(names), kind)}: {_some(names)}." for kind, names in kinds.items() if names
        ]
        if self.lost_trials:
            lost = sorted(self.lost_trials)
            lines.append(f"{counted(len(lost), 'trial')} must run again: {_some(lost)}.")
        return lines


def find_damage(files: Files, reader: TableReader, reads_weights: bool = True) -> Damage:
    """Look at every file of the store, and change none."""
    present = {name: entry for table in SCHEMAS for name, entry in files.tree(table).items()}
    damage = Damage(strays=[name for name in present if _is_stray(name)])
    # A store may lie in a folder that has a user's own models.
    present |= {name: entry for name, entry in files.tree(MODELS).items() if _KEPT_FILE.fullmatch(name)}
    for name in damage.strays:
        del present[name]
    damage.damaged = set(CheckedFiles(files, reads_weights).damaged(present))
    reader.reported.update(damage.damaged)
    merged = _check_merged_files(damage, present, files, reader)
    reader.reported.update(damage.missing)
    _check_trial_files(damage, present, files, _needed_tables(reader.read("trials")), merged)
    _check_models(damage, present)
    reader.reported.update(damage.missing)
    return damage


def _is_stray(name: str) -> bool:
    folder, _, file_name = name.partition("/")
    return file_name not in (COLUMNS_FILE, MERGED_FILE) and not trial_of(folder, file_name)


def _check_merged_files(damage: Damage, present: Entries, files: Files, reader: TableReader) -> set[str]:
    """Returns the ids of the complete trials that the merged files still hold."""
    merged = reader.merged_rows("trials")
    is_merged = any(f"{table}/{MERGED_FILE}" in present for table in _TRIAL_TABLES)
    complete = _needed_tables(merged.rows) if merged else {}
    needed = set(_USUAL_TABLES if is_merged else ()).union(*complete.values())
    is_whole = _check_together(damage, present, files, MERGED_FILE, sorted(needed, key=_TRIAL_TABLES.index))
    if merged is None:
        return set()
    if is_whole:
        return set(complete)
    trial_ids = merged.rows["trial_id"].to_pylist()
    damage.lost_trials |= {trial_id for trial_id in trial_ids if f"trials/{trial_file(trial_id)}" not in present}
    return set()


def _check_trial_files(
    damage: Damage, present: Entries, files: Files, complete: dict[str, list[str]], merged: set[str]
) -> None:
    # `present` has the rows before the details, so a lost trial is known by the time its details come up.
    for name, entry in present.items():
        table, _, file_name = name.partition("/")
        if table not in _TRIAL_TABLES or not (trial_id := trial_of(table, file_name)):
            continue
        if trial_id in merged:
            # Copied in from another store. Plain pandas would count the trial twice.
            damage.strays.append(name)
        elif table == "trials":
            if not _check_together(damage, present, files, file_name, complete.get(trial_id, ())):
                damage.lost_trials.add(trial_id)
        elif trial_id not in complete and trial_id not in damage.lost_trials:
            age = time.time() - entry.mtime_ns / 1e9
            if files.is_local or age > _LONGEST_COMMIT_SECONDS:
                damage.leftovers.append(name)


def _check_together(damage: Damage, present: Entries, files: Files, file_name: str, needed: Iterable[str]) -> bool:
    """Whether the row and details in the files of this name are whole. They count only together."""
    names = [f"{table}/{file_name}" for table in _TRIAL_TABLES]
    # Another sweep may have stored the trial since the folders were listed.
    unlisted = [name for table in needed if (name := f"{table}/{file_name}") not in present]
    missing = [name for name in unlisted if not files.exists(name)]
    if not missing and damage.damaged.isdisjoint(names):
        return True
    damage.missing += missing
    damage.orphans += [name for name in names if name in present]
    return False


def _check_models(damage: Damage, present: Entries) -> None:
    """A kept model's files count only together. Without them it is trained again when it is needed."""
    for name in damage.damaged:
        folder, _, file_name = name.rpartition("/")
        if folder.startswith(f"{MODELS}/") and file_name in _MODEL_FILES:
            damage.orphans += [f"{folder}/{other}" for other in _MODEL_FILES if f"{folder}/{other}" in present]


def _needed_tables(trials: pa.Table) -> dict[str, list[str]]:
    """The tables in which each complete trial must have a file, by its id."""
    complete = trials.filter(pc.field("status").isin(COMPLETE))
    needed = {trial_id: list(_USUAL_TABLES) for trial_id in complete["trial_id"].to_pylist()}
    for table, column in OPTIONAL_TABLES.items():
        if column in complete.column_names:
            for trial_id in complete.filter(pc.field(column).is_valid())["trial_id"].to_pylist():
                needed[trial_id].append(table)
    return needed


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
