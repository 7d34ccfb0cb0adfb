"""The names of a store's files."""

import hashlib
import re

MARKER = "store.json"
MODELS = "models"
CHECKPOINTS = "_checkpoints"
SET_ASIDE = "_set_aside"
# Has no rows and every column. It sorts first, and pandas takes a folder's columns from its first file.
COLUMNS_FILE = "columns.parquet"
# The rows of all the trials that `earl-ray merge` brought into the store.
MERGED_FILE = "merged.parquet"
# Is there while `earl-ray merge` fills the folder, and after it was killed.
UNFINISHED_MERGE = "unfinished-merge.txt"

# An id has at most 20 characters, so whatever a sync tool or a file manager adds to a name makes it fail this.
_TRIAL_FILE = re.compile(r"trial-([0-9A-Za-z]{1,20})\.parquet")
_LINK_FILE = re.compile(r"trial-([0-9A-Za-z]{1,20})-[0-9a-f]{12}\.parquet")


def trial_file(trial_id: str) -> str:
    """The name of a trial's file in any table but `searches`."""
    return f"trial-{trial_id}.parquet"


def link_file(trial_id: str, search: str) -> str:
    """The name of the file in `searches` that says that a trial belongs to a search."""
    return trial_file(f"{trial_id}-{hashlib.sha256(search.encode()).hexdigest()[:12]}")


def trial_of(table: str, file_name: str) -> str | None:
    """The id of the trial that a file in a table's folder belongs to, or None if no trial's file has such a name."""
    match = (_LINK_FILE if table == "searches" else _TRIAL_FILE).fullmatch(file_name)
    return match[1] if match else None
