"""Whether a trial was trained by today's code or by older code, from what the store holds alone."""

from collections.abc import Mapping, Sequence
from typing import Any

from earl_ray.results.columns import Trials, is_number, stored_value
from earl_ray.results.declared import current_revision
from earl_ray.settings.data_options import DATA_OPTIONS
from earl_ray.settings.identity import digest
from earl_ray.store.requests import Request

# This release's revision of a built-in method.
CURRENT = "current"
# For a user's code, which is not imported: the revision that was last asked for.
LATEST = "latest"
OLDER = "older"
# A built-in method's revision from a later release than this one.
NEWER = "newer"

# For each setting that can name a user's part, the column with the revision of that part's code.
REVISION_COLUMNS = {
    "method": "method_revision",
    "backbone": "weights_revision",
    "noise": "noise_fingerprint",
    "scenario": "scenario_fingerprint",
    "dataset": "data_fingerprint",
}
# These name pretrained models, where any other name with a colon is a user's part.
_PRETRAINED_PREFIXES = ("timm:", "hf:")

# A part that a user wrote, by its setting and its name.
_Part = tuple[str, str]


def code_by_trial(rows: Trials, requests: Sequence[Request]) -> dict[str, str]:
    """For each trial id: `current`, `latest`, `older` or `newer`. A row without a revision is left out."""
    rows = [row for row in rows if row.get("method_revision")]
    latest = _latest_revisions(rows, requests)
    return {row["trial_id"]: _code(row, latest) for row in rows}


def superseded(rows: Trials, requests: Sequence[Request]) -> set[str]:
    """The ids of the trials whose code has been replaced.

    A built-in method's has only once some trial has a later revision, so an upgrade alone empties no report.
    """
    latest = _latest_revisions(rows, requests)
    numbered = [row for row in rows if (row.get("method_revision") or "").isdecimal() and ":" not in row["method"]]
    newest = {row["method"]: _revision_number(row) for row in sorted(numbered, key=_revision_number)}
    replaced = [row for row in numbered if _revision_number(row) < newest[row["method"]]]
    return {row["trial_id"] for row in [*replaced, *(row for row in rows if _has_older_part(row, latest))]}


def end_time(row: Mapping[str, Any]) -> float:
    """When the trial ended, for sorting. A row that does not say comes first."""
    return row["ended_at"].timestamp() if row.get("ended_at") else 0.0


def users_revisions(row: Mapping[str, Any]) -> dict[_Part, str]:
    """The revision of each of the trial's parts that a user wrote."""
    revisions = {}
    for setting, column in REVISION_COLUMNS.items():
        name = row.get(setting) or ""
        if ":" in name and not name.startswith(_PRETRAINED_PREFIXES) and row.get(column):
            revisions[setting, _dataset_call(row) if setting == "dataset" else name] = row[column]
    return revisions


def _dataset_call(row: Mapping[str, Any]) -> str:
    """A dataset's revision is its content, so only trials that asked for the same data can replace each other."""
    own = filter(None, (row.get("dataset_settings") or "").split(","))
    values = {name: stored_value(row, name) for name in (*own, *DATA_OPTIONS, "image_size")}
    # The store keeps an own setting's integer as a float.
    given = {name: float(value) if is_number(value) else value for name, value in values.items() if value is not None}
    return f"{row['dataset']} {digest(given)}"


def _latest_revisions(rows: Trials, requests: Sequence[Request]) -> dict[_Part, str]:
    """What stands in the rows for each part's latest code. Where no request is kept, a trial's end takes its place."""
    asked = [
        (request.asked_at, (setting, name), revision)
        for request in requests
        for setting, name, revision in request.revisions
    ]
    recorded = {(part, revision) for _, part, revision in asked}
    for row in rows:
        asked += [(end_time(row), part, revision) for part, revision in users_revisions(row).items() - recorded]
    return {part: revision for _, part, revision in sorted(asked)}


def _revision_number(row: Mapping[str, Any]) -> int:
    return int(row["method_revision"])


def _has_older_part(row: Mapping[str, Any], latest: Mapping[_Part, str]) -> bool:
    return any(revision != latest[part] for part, revision in users_revisions(row).items())


def _code(row: Mapping[str, Any], latest: Mapping[_Part, str]) -> str:
    stored, current = row["method_revision"], current_revision(row["method"])
    if current is not None and stored != current:
        return NEWER if stored.isdecimal() and int(stored) > int(current) else OLDER
    if _has_older_part(row, latest):
        return OLDER
    return LATEST if users_revisions(row) or current is None else CURRENT
