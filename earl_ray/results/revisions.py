"""Whether a trial was trained by today's code or by older code, from what the store holds alone."""

from collections.abc import Mapping, Sequence
from typing import Any

from earl_ray.results.columns import Trials
from earl_ray.results.declared import current_revision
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
            revisions[setting, name] = row[column]
    return revisions


def _latest_revisions(rows: Trials, requests: Sequence[Request]) -> dict[_Part, set[str]]:
    """What stands in the rows for each part's latest code. Where no request is kept, a trial's end takes its place."""
    asked = [
        (request.asked_at, (code.setting, code.name), set(code.in_rows))
        for request in requests
        for code in request.code
        if code.in_rows
    ]
    recorded = {(part, revision) for _, part, revisions in asked for revision in revisions}
    for row in rows:
        unrecorded = users_revisions(row).items() - recorded
        asked += [(end_time(row), part, {revision}) for part, revision in unrecorded]
    return {part: revisions for _, part, revisions in sorted(asked, key=lambda each: each[0])}


def _revision_number(row: Mapping[str, Any]) -> int:
    return int(row["method_revision"])


def _has_older_part(row: Mapping[str, Any], latest: Mapping[_Part, set[str]]) -> bool:
    return any(revision not in latest[part] for part, revision in users_revisions(row).items())


def _code(row: Mapping[str, Any], latest: Mapping[_Part, set[str]]) -> str:
    stored, current = row["method_revision"], current_revision(row["method"])
    if current is not None and stored != current:
        return NEWER if stored.isdecimal() and int(stored) > int(current) else OLDER
    if _has_older_part(row, latest):
        return OLDER
    return LATEST if users_revisions(row) or current is None else CURRENT
