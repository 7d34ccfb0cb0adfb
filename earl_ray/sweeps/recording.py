"""Keeping in the store what a sweep or a run asks for, so that a report knows the latest code and can run it again."""

import importlib.metadata
import os
import platform
import subprocess
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from earl_ray.locations import without_credentials
from earl_ray.results.revisions import users_revisions
from earl_ray.settings.identity import digest
from earl_ray.settings.search import Search
from earl_ray.settings.usercode import UserCode
from earl_ray.settings.yamlfile import rewritten
from earl_ray.store.requests import AskedCode, AskedStudy, Request, checksum, write_request
from earl_ray.store.store import Store
from earl_ray.sweeps.outage import stopping_on_outage
from earl_ray.sweeps.planning import Plan, StudyPlan
from earl_ray.trial.plan import Trial, plan_trial

# A repository on a slow network disk is not worth a longer wait.
_GIT_SECONDS = 10


def record_request(store: Store, search: Search, plan: Plan, *, trains: bool) -> Request:
    """Keep the search, before any of its trials runs. `trains` says whether the store lacks any of them."""
    is_from_file = bool(search.text)
    given = search.overrides if is_from_file else {name: [value] for name, value in search.settings.items()}
    text, versions = _without_credentials(search.text), _versions()
    codes = plan.loader.user_folder.code_in_use
    sources = [source for code in codes for source in code.sources.values()]
    request = Request(
        id="0",
        search=search.name if is_from_file else None,
        search_file=checksum(text) if is_from_file else None,
        folder=str(search.folder.absolute()),
        overrides={name: list(map(_plain, values)) for name, values in given.items()},
        dataset_paths=_dataset_paths(plan) if codes else {},
        code=list(map(_asked, codes)),
        revisions=_revisions(plan) if codes else [],
        versions=checksum(versions),
        git_commit=_git_commit(search.folder),
        trains=trains,
        asked_at=time.time(),
        trial_ids=[trial.id for trial in plan.trials],
        open_studies=[study.id for study in plan.studies],
        studies={study.id: _asked_study(study) for study in plan.studies},
    )
    request.id = digest(request.model_dump(exclude={"asked_at"}))
    with stopping_on_outage(store):
        write_request(store.files, request, [versions, *sources, *([text] if is_from_file else [])])
    return request


def record_studies(store: Store, request: Request, trials: Sequence[Trial]) -> None:
    """Add the trials that the request's studies came to, now that they have ended."""
    if request.open_studies:
        trial_ids = list(dict.fromkeys([*request.trial_ids, *(trial.id for trial in trials)]))
        with stopping_on_outage(store):
            write_request(store.files, request.model_copy(update={"trial_ids": trial_ids, "open_studies": []}))


def _asked_study(study: StudyPlan) -> AskedStudy:
    space, trade_off = study.combination.tuning.space, study.combination.tuning.budget.trade_off
    limits = {name: study.combination.limits(name) for name in space}
    return AskedStudy(
        space=space, limits=limits, trade_off=trade_off, default_ids=study.default_ids, is_former=study.is_former
    )


def _asked(code: UserCode) -> AskedCode:
    sources = {path: checksum(source) for path, source in code.sources.items()}
    return AskedCode(
        setting=code.setting, name=code.name, syntax_digest=code.syntax_digest, revision=code.revision, sources=sources
    )


def _dataset_paths(plan: Plan) -> dict[str, str]:
    """A value counts as a path if it has a slash and exists. A plain word may name a folder by chance."""
    corners = [settings for study in plan.studies for settings in study.combination.corners]
    values = {
        settings.own.get(name)
        for settings in (*(trial.settings for trial in plan.trials), *corners)
        for name in plan.loader.user_folder.of_trial(settings).user_settings.get("dataset", ())
    }
    # Unlike pathlib, these two take any text.
    paths = {value: os.path.expanduser(value) for value in values if isinstance(value, str) and "/" in value}  # noqa: PTH111
    return {value: str(Path(path).absolute()) for value, path in paths.items() if os.path.exists(path)}  # noqa: PTH110


def _revisions(plan: Plan) -> list[tuple[str, str, str]]:
    """The revisions of the user's parts, as the rows of the plan's trials will have them."""
    corners = [settings for study in plan.studies for settings in study.combination.corners]
    trials = [*plan.trials, *(plan_trial(*plan.loader.gather(settings)) for settings in corners)]
    found = (users_revisions(trial.row("finished")) for trial in trials)
    return sorted({(*part, revision) for revisions in found for part, revision in revisions.items()})


def _plain(value: object) -> object:
    """A value that JSON can hold. From Python, a setting of a user's part may have been given as any object."""
    return value if value is None or isinstance(value, bool | int | float) else without_credentials(str(value))


def _without_credentials(search_file: bytes) -> bytes:
    """Values come first, since the end of an address is hard to tell from YAML's own punctuation. Comments follow."""
    if not search_file:
        return b""
    text = rewritten(search_file, lambda key, value: without_credentials(value))
    return text if text != search_file else without_credentials(text.decode()).encode()


@cache
def _versions() -> bytes:
    """The installed packages in the form of pip's constraints, under comments on Python and the machine."""
    lines = [f"# Python {platform.python_version()} on {platform.system()} {platform.machine()}"]
    checkout = Path(__file__).parents[2]
    if (checkout / ".git").exists() and (commit := _git_commit(checkout)):
        lines.append(f"# earl-ray at git commit {commit}")
    # Of two copies of a package, Python imports the first.
    found = [each.metadata for each in importlib.metadata.distributions()][::-1]
    installed = {each["Name"].lower(): each["Version"] for each in found if "Name" in each and "Version" in each}
    lines += [f"{name}=={installed[name]}" for name in sorted(installed)]
    return "".join(f"{line}\n" for line in lines).encode()


def _git_commit(folder: Path) -> str | None:
    """None if the folder is in no repository, or git is not installed."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=_GIT_SECONDS)
    except (OSError, subprocess.SubprocessError):
        return None
    # The first line is "# branch.oid COMMIT", and each changed file has a line that is no comment.
    first, *others = done.stdout.splitlines()
    commit = first.split()[-1].decode()
    if commit == "(initial)":
        return None
    return f"{commit}-dirty" if any(not line.startswith(b"#") for line in others) else commit
