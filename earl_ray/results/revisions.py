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

# These name pretrained models, where any other name with a colon is a user's part.
_PRETRAINED_PREFIXES = ("timm:", "hf:")


def code_by_trial(rows: Trials) -> dict[str, str]:
    """For each trial id: `current`, `latest`, `older` or `newer`. A row without a revision is left out."""
    rows = [row for row in rows if row.get("method_revision")]
    # A later row overwrites an earlier one.
    latest = {_parts(row): row["method_revision"] for row in sorted(rows, key=end_time)}
    return {row["trial_id"]: _code(row, latest[_parts(row)]) for row in rows}


def end_time(row: Mapping[str, Any]) -> float:
    """When the trial ended, for sorting. A row that does not say comes first."""
    return row["ended_at"].timestamp() if row.get("ended_at") else 0.0


def _code(row: Mapping[str, Any], latest: str) -> str:
    stored, current = row["method_revision"], current_revision(row["method"])
    if stored == current:
        return CURRENT
    is_built_in = current is not None and stored.isdecimal()
    if is_built_in:
        return NEWER if int(stored) > int(current or 0) else OLDER
    return LATEST if stored == latest else OLDER


def _parts(row: Mapping[str, Any]) -> tuple[str, ...]:
    """The method, and the user's backbone and noise model if it has any. Only their revisions follow each other."""
    names = [row.get("backbone") or "", row.get("noise") or ""]
    return row["method"], *(name for name in names if ":" in name and not name.startswith(_PRETRAINED_PREFIXES))
