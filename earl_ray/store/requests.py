"""What each sweep or run asked a store for: its search file, the user's source, and the versions that it ran with.

All of it is kept and read as text. Nothing here imports or runs it.
"""

import hashlib
import json
import logging
from collections.abc import Collection, Iterable
from typing import Annotated, Any

from pydantic import BaseModel, Field

from earl_ray.errors import InputError
from earl_ray.settings.space import Space
from earl_ray.store.files import Files

REQUESTS = "requests"
# Many requests share a source file or a list of versions, so each such file is kept once, under its checksum.
_ATTACHED = f"{REQUESTS}/files"

Checksum = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
# These become paths and lines in a report's folder, and a store may come from anyone.
_SourcePath = Annotated[str, Field(pattern=r"^([^./\\\x00-\x1f]+/)*[^./\\\x00-\x1f]+\.py$")]
_SearchName = Annotated[str, Field(pattern=r"^[^./\\\x00-\x1f][^/\\\x00-\x1f]*$")]
_Commit = Annotated[str, Field(pattern=r"^[0-9a-f]+(-dirty)?$")]


class AskedCode(BaseModel):
    """A part of the user's own that a request named."""

    setting: str
    name: str  # package.module:name
    # As in `UserCode`.
    syntax_digest: str
    revision: str
    sources: dict[_SourcePath, Checksum]


class AskedStudy(BaseModel):
    """What a study searched. Its rows show only the points that it tried."""

    space: Space
    # By setting: the ends of its range beyond which it takes no values.
    limits: dict[str, list[float]]
    trade_off: str | None
    # The search trials that run a method at its defaults.
    default_ids: list[str] = []
    # It was begun by a release whose studies tried other points, and went on as it began.
    is_former: bool = False


class Request(BaseModel):
    """One use of `sweep` or `run` on a store. No address in it has credentials."""

    # A hash of all but its time, as it was when it was made.
    id: Annotated[str, Field(pattern=r"^[0-9a-f]+$")]
    # The name of the search, and its file. A single run has neither.
    search: _SearchName | None
    search_file: Checksum | None
    # Where the relative paths of that file start.
    folder: str
    # The values of --set, or all that a single run was given.
    overrides: dict[str, list[Any]]
    # The local files and folders that a dataset's function was given: each one's absolute path, by the given value.
    dataset_paths: dict[str, str] = {}
    code: list[AskedCode]
    # For each of those parts: its setting, its name, and what stands for it in a row, such as a `method_revision`.
    revisions: list[tuple[str, str, str]] = []
    versions: Checksum
    # Of the repository that the search file lies in. It ends in -dirty if tracked files had been changed.
    git_commit: _Commit | None
    # Whether the store lacked any of its trials, so that these versions trained some.
    trains: bool
    # In Unix time.
    asked_at: float
    trial_ids: list[str]
    # Its studies until they end. Their trials are then among `trial_ids`.
    open_studies: list[str]
    # All its studies, by id.
    studies: dict[str, AskedStudy] = {}

    def among(self, trial_ids: Collection[str], members: Iterable[tuple[str, str]]) -> set[str]:
        """Those of these trials that it asked for. `members` pairs the ids of studies and of their trials."""
        of_studies = [trial for study, trial in members if study in self.open_studies] if self.open_studies else []
        return {trial_id for trial_id in (*self.trial_ids, *of_studies) if trial_id in trial_ids}

    @property
    def attached(self) -> set[str]:
        """The checksums of the files that belong to it."""
        sources = (each for code in self.code for each in code.sources.values())
        return {self.versions, *sources, *filter(None, [self.search_file])}


def checksum(content: bytes) -> str:
    """The name under which a request's file is kept."""
    return hashlib.sha256(content).hexdigest()


def request_file(request: Request) -> str:
    """The name of a request's own file in a store."""
    return f"{REQUESTS}/{request.id}.json"


def attached_file(its_checksum: str) -> str:
    """The name in a store of a file that belongs to a request."""
    return f"{_ATTACHED}/{its_checksum}"


def write_request(files: Files, request: Request, attached: Iterable[bytes] = ()) -> None:
    """Keep a request and its files. Asking for the same again only changes its time."""
    for content in attached:
        # A sweep's own copy also replaces a damaged one.
        if files.read(name := attached_file(checksum(content))) != content:
            files.write(name, content)
    files.write(request_file(request), json.dumps(request.model_dump(), indent=1).encode())


def read_requests(files: Files) -> list[Request]:
    """A store's requests, the earliest first. A damaged one is left out, with a warning."""
    requests = []
    try:
        for entry in files.listing(REQUESTS):
            if entry.extension != "json":
                continue
            name = f"{REQUESTS}/{entry.base_name}"
            try:
                requests.append(Request.model_validate(json.loads(files.read(name) or b"")))
            except (ValueError, RecursionError):
                logging.getLogger("earl_ray").warning("%s/%s is damaged, and is left out.", files.address, name)
    except OSError as error:
        raise InputError(f"Cannot read {files.address}/{REQUESTS}: {error}") from None
    return sorted(requests, key=lambda request: request.asked_at)


def read_attached(stores: Iterable[Files], wanted: str) -> bytes | None:
    """The file with this checksum, or None if none of these stores has it whole."""
    for files in stores:
        try:
            content = files.read(attached_file(wanted))
        except OSError as error:
            raise InputError(f"Cannot read {files.address}/{_ATTACHED}: {error}") from None
        if content is not None and checksum(content) == wanted:
            return content
    return None
