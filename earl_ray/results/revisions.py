"""Whether a trial was trained by today's code or by older code, from the stored rows alone."""

from collections.abc import Mapping
from typing import Any

from earl_ray.results.columns import Trials
from earl_ray.results.declared import current_revision

# This release's revision of a built-in method.
CURRENT = "current"
# For a user's code, which is not imported: the revision of the trial that ended last.
LATEST = "latest"
OLDER = "older"
# A built-in method's revision from a later release than this one.
NEWER = "newer"

# For each setting that can name a user's part, the column with the revision of that part's code.
_REVISION_COLUMNS = {
    "method": "method_revision",
    "backbone": "weights_revision",
    "noise": "noise_fingerprint",
    "scenario": "scenario_fingerprint",
}
# These name pretrained models, where any other name with a colon is a user's part.
_PRETRAINED_PREFIXES = ("timm:", "hf:")


def code_by_trial(rows: Trials) -> dict[str, str]:
    """For each trial id: `current`, `latest`, `older` or `newer`. A row without a revision is left out."""
    rows = [row for row in rows if row.get("method_revision")]
    latest: dict[tuple[str, str], str] = {}
    for row in sorted(rows, key=end_time):
        latest |= _users_revisions(row)
    return {row["trial_id"]: _code(row, latest) for row in rows}


def end_time(row: Mapping[str, Any]) -> float:
    """When the trial ended, for sorting. A row that does not say comes first."""
    return row["ended_at"].timestamp() if row.get("ended_at") else 0.0


def _code(row: Mapping[str, Any], latest: Mapping[tuple[str, str], str]) -> str:
    stored, current = row["method_revision"], current_revision(row["method"])
    if current is not None and stored != current:
        return NEWER if stored.isdecimal() and int(stored) > int(current) else OLDER
    own = _users_revisions(row)
    if any(revision != latest[part] for part, revision in own.items()):
        return OLDER
    return LATEST if own or current is None else CURRENT


def _users_revisions(row: Mapping[str, Any]) -> dict[tuple[str, str], str]:
    """The revision of each of the trial's parts that a user wrote, by its setting and its name."""
    revisions = {}
    for setting, column in _REVISION_COLUMNS.items():
        name = row.get(setting) or ""
        if ":" in name and not name.startswith(_PRETRAINED_PREFIXES) and row.get(column):
            revisions[setting, name] = row[column]
    return revisions
