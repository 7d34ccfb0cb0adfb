"""The folder `reproduce/`, from which a reviewer runs a report's searches again. A report only writes it."""

import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from earl_ray.errors import InputError
from earl_ray.locations import is_uri
from earl_ray.plurals import counted
from earl_ray.report.folder import REPRODUCE
from earl_ray.report.parts import Table
from earl_ray.results.grid import Grid
from earl_ray.results.revisions import CURRENT, LATEST, NEWER, OLDER
from earl_ray.results.words import as_typed
from earl_ray.settings.trial import BUILT_IN_SETTINGS, PATH_SETTINGS
from earl_ray.settings.yamlfile import as_yaml, rewritten
from earl_ray.store.requests import Request, read_attached

_SCRIPT = f"{REPRODUCE}/run.sh"
# Single runs become the cases of a search. So many stay well within the size of a search file.
_CASES_IN_A_FILE = 500
_LOCAL_MODEL = re.compile(r"\s*(timm|hf)\s*:\s*([./~].*)", re.IGNORECASE)
_SCRIPT_START = """\
#!/bin/sh
# Runs the searches of a report again, and writes their report. It runs any Python files in the folders beside it.
#
#   sh run.sh [STORE]        The default store is the folder results beside this file.
#
# It needs earl-ray. versions.txt has the versions that were used, for pip's --constraint.
set -eu
case ${1:-} in
  '') store=$(cd -- "$(dirname -- "$0")" && pwd)/results ;;
  /* | *://*) store=$1 ;;
  *) store=$PWD/$1 ;;
esac
cd -- "$(dirname -- "$0")"

status=0
need() {
  [ -e "$1" ] || { printf 'The data is not included. Put it, or a link to it, at %s\\n' "$PWD/$1" >&2; status=2; }
}
# Status 1 means that some trial failed. The other searches still run.
sweep() {
  earl-ray sweep --store "$store" "$@" || { status=$?; [ "$status" -eq 1 ]; }
}
"""


class _Sweep(NamedTuple):
    """A line of the script, with the files of its folder by their paths."""

    search_file: str
    options: list[str]
    files: dict[str, bytes]
    request: Request


class Reproduction:
    """`files` holds the folder's content by name. It is empty if the store kept none of the report's searches.

    `options` are those of `report_options`.
    """

    def __init__(self, grid: Grid, options: Sequence[str]) -> None:
        self._results = grid.results
        self._reported = {row["trial_id"] for study in grid.studies for row in (*study.finals, *study.ablations)}
        searches = self._results.chosen.get("search")
        self._requests = [each for each in self._results.requests if searches is None or each.search in searches]
        has_open_studies = any(request.open_studies for request in self._requests)
        links = self._results.arrow_table("searches").to_pylist() if has_open_studies else []
        self._members = [(link["study_id"], link["trial_id"]) for link in links]
        # Where each local file or folder of data is expected, by where it was, which may name the author.
        self._data: dict[str, str] = {}
        self._uncovered = set(self._reported)
        self._sweeps = self._as_sweeps(self._fewest_requests())

        self.files: dict[str, bytes] = {}
        if self._sweeps:
            for number, sweep in enumerate(self._sweeps, 1):
                self.files |= {f"{REPRODUCE}/{number}/{path}": content for path, content in sweep.files.items()}
            self.files |= self._versions()
            self.files[_SCRIPT] = self._script(options).encode(errors="replace")

    def parts(self) -> Iterator[str | Table]:
        """What the page says of the folder."""
        if self._sweeps:
            yield (
                f"{_SCRIPT} runs these searches again into a new store, and writes its report. The folder also has the "
                "source files that are named here, and the versions of the packages."
            )
            header = ["Search file", "Options", "Source files", "Git commit"]
            rows = [
                [
                    f"{number}/{sweep.search_file}",
                    shlex.join(sweep.options) or "-",
                    ", ".join(sorted(sweep.files.keys() - {sweep.search_file})) or "-",
                    sweep.request.git_commit or "-",
                ]
                for number, sweep in enumerate(self._sweeps, 1)
            ]
            yield Table("searches", "The searches", header, rows)
        if self._data:
            yield f"The data is not included. The script looks beside itself for {', '.join(self._data.values())}."
        if former := {name for each in self._sweeps for name, study in each.request.studies.items() if study.is_former}:
            yield (
                f"Release 0.3.1 or an earlier one began {len(former):,} of the studies. In a new store they try other "
                "points, and may choose other winners."
            )
        if self._uncovered:
            yield (
                f"The store lacks the search file or the source of {counted(len(self._uncovered), 'trial')}. "
                "Running their sweep again adds it, and trains nothing that is there."
            )

    def _attached(self, checksum: str) -> bytes | None:
        return read_attached((store.files for store in self._results.stores), checksum)

    def _fewest_requests(self) -> list[tuple[Request, dict[str, bytes]]]:
        """From the last back, each request that adds a reported trial, with its files. The earliest comes first."""
        chosen = []
        for request in reversed(self._requests):
            trial_ids = request.among(self._uncovered, self._members)
            if trial_ids and (files := self._files(request)) is not None:
                self._uncovered -= trial_ids
                chosen.append((request, files))
        return chosen[::-1]

    def _files(self, request: Request) -> dict[str, bytes] | None:
        """Its source and its search file. None if one is lost, or two parts have different modules of one name."""
        files: dict[str, bytes] = {}
        for path, checksum in (each for code in request.code for each in code.sources.items()):
            if (source := self._attached(checksum)) is None or files.setdefault(path, source) != source:
                return None
        if request.search_file is None:
            return files
        with suppress(InputError):
            # A reviewer has no use for the author's trackers.
            text = rewritten(self._attached(request.search_file) or b"", self._relocator(request, "../"), ["track"])
            return files | {f"{request.search}.yaml": text}
        return None

    def _as_sweeps(self, requests: list[tuple[Request, dict[str, bytes]]]) -> list[_Sweep]:
        """In the order in which they were asked for, so that the same code is the latest in the new store."""
        sweeps = []
        single_runs = defaultdict(list)
        for request, files in requests:
            if request.search_file is None:
                single_runs[frozenset(files.items())].append(request)
                continue
            relocated = self._relocator(request, "")
            options = [
                f"--set={name}={','.join(relocated(name, as_typed(value)) for value in values)}"
                for name, values in request.overrides.items()
            ]
            sweeps.append(_Sweep(f"{request.search}.yaml", options, files, request))
        for sources, runs in single_runs.items():
            for start in range(0, len(runs), _CASES_IN_A_FILE):
                some = runs[start : start + _CASES_IN_A_FILE]
                text = as_yaml({"cases": [self._case(request) for request in some]})
                sweeps.append(_Sweep("runs.yaml", [], dict(sources) | {"runs.yaml": text}, some[-1]))
        return sorted(sweeps, key=lambda sweep: sweep.request.asked_at)

    def _case(self, request: Request) -> dict[str, str]:
        relocated = self._relocator(request, "../")
        given = {name: value for name, values in request.overrides.items() for value in values if value is not None}
        return {name: relocated(name, as_typed(value)) for name, value in given.items()}

    def _relocator(self, request: Request, up: str) -> Callable[[str, str], str]:
        """A function that points a setting's local path into `data/`, which `up` leads to. Other values stay."""

        def relocated(setting: str, value: str) -> str:
            if setting in PATH_SETTINGS and value != "null" and not is_uri(value):
                return up + self._place_of(posixpath.join(request.folder, value))
            if setting not in BUILT_IN_SETTINGS and value in request.dataset_paths:
                # The function opens it from the working directory, which is the script's.
                return self._place_of(request.dataset_paths[value])
            if setting in ("backbone", "clip_model") and (model := _LOCAL_MODEL.fullmatch(value)):
                return f"{model[1]}:{up or './'}{self._place_of(posixpath.join(request.folder, model[2]))}"
            return value

        return relocated

    def _place_of(self, path: str) -> str:
        path = posixpath.normpath(path)
        if path not in self._data:
            # --set would split the name at a comma.
            name = posixpath.basename(path).replace(",", "_") or "root"
            is_taken = f"data/{name}" in self._data.values()
            self._data[path] = f"data/{len(self._data) + 1}/{name}" if is_taken else f"data/{name}"
        return self._data[path]

    def _versions(self) -> dict[str, bytes]:
        """A file for each set of versions that trained reported trials, the latest first."""
        trainers = [each for each in self._requests if each.trains and each.among(self._reported, self._members)]
        remark = b"" if trainers else b"# These were installed when the search was last run, which trained nothing.\n"
        checksums = dict.fromkeys(each.versions for each in reversed(trainers or [self._sweeps[-1].request]))
        return {
            f"{REPRODUCE}/versions{f'_{number}' if number > 1 else ''}.txt": remark + content
            for number, content in enumerate(filter(None, map(self._attached, checksums)), 1)
        }

    def _script(self, options: Sequence[str]) -> str:
        """Whatever a user wrote stands in quotes, and never in a comment, which a line break would end."""
        lines = [_SCRIPT_START, *(shlex.join(["need", place]) for place in self._data.values())]
        if self._data:
            lines += ['[ "$status" -eq 0 ] || exit "$status"', ""]
        for number, sweep in enumerate(self._sweeps, 1):
            if sweep.request.git_commit:
                lines.append(f"# At git commit {sweep.request.git_commit}")
            lines.append(shlex.join(["sweep", f"{number}/{sweep.search_file}", *sweep.options]))
        lines += [f'earl-ray report "$store" {shlex.join(options)}'.rstrip(), 'exit "$status"', ""]
        return "\n".join(lines)


def report_options(
    chosen: Mapping[str, list[Any]], measure: str, baseline: Mapping[str, Any], rename: Mapping[str, str]
) -> list[str]:
    """The options of `earl-ray report` that give the same report from the new store."""
    # The data lies elsewhere there.
    only = {name: values for name, values in chosen.items() if name not in PATH_SETTINGS}
    if OLDER in only.get("code", ()):
        # Older code is the latest there, unless later code is run too.
        only["code"] = [CURRENT, LATEST, OLDER, NEWER]
    return [
        f"--measure={measure}",
        *(f"--only={name}={','.join(map(as_typed, values))}" for name, values in only.items()),
        *(f"--baseline={name}={as_typed(value)}" for name, value in baseline.items()),
        *(word for names in rename.items() for word in ("--rename", *names)),
    ]
