"""What a layout is, and finding one in a folder."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from earl_ray.files.directory import Directory
from earl_ray.samples.dataset import Dataset
from earl_ray.settings.dataset_facts import DatasetFacts

# A layout is looked for in the given folder and two levels below it.
_FOLDER_LEVELS = 3


@dataclass(frozen=True)
class Layout:
    """One form that a public dataset's files come in."""

    # Its files, in words, for a message.
    about: str
    # Each must match at least one name in a folder, in lower case. The name of a folder ends in a slash.
    patterns: tuple[str, ...]
    # Takes the dataset's facts, the folder and the names that matched. Raises ValueError with a message for the user.
    read: Callable[[DatasetFacts, Directory, list[str]], Dataset]

    def pick(self, names: list[str]) -> list[str]:
        """The names that belong to this layout, or none unless it is complete."""
        groups = [[name for name in names if re.fullmatch(pattern, name.lower())] for pattern in self.patterns]
        return sorted(name for group in groups for name in group) if all(groups) else []


def find(layouts: list[Layout], directory: Directory, names: list[str]) -> tuple[Layout, Directory, list[str]]:
    """The one nearest folder that holds a whole layout, starting among these names."""
    level = [(directory, names)]
    for depth in range(1, _FOLDER_LEVELS + 1):
        found = [match for folder, held in level if (match := _first_match(layouts, folder, held))]
        if len(found) > 1:
            raise ValueError(f"both {found[0][1].root} and {found[1][1].root} could hold it. Name one of them")
        if found:
            return found[0]
        if depth < _FOLDER_LEVELS:
            inner = [folder / name for folder, held in level for name in held if name.endswith("/")]
            level = [(folder, folder.names()) for folder in inner]
    raise ValueError("expected a folder with " + ", or ".join(layout.about for layout in layouts))


def _first_match(
    layouts: list[Layout], directory: Directory, names: list[str]
) -> tuple[Layout, Directory, list[str]] | None:
    return next(((layout, directory, picked) for layout in layouts if (picked := layout.pick(names))), None)


def in_shard_order(names: Iterable[str]) -> list[str]:
    """The names by the numbers in them, so that 10 comes after 9."""
    return sorted(names, key=lambda name: [int(digits) for digits in re.findall(r"\d+", name)])


def check_shards(role: str, names: list[str]) -> None:
    """Raise ValueError if names such as train-00001-of-00004 say that a file is missing."""
    totals = {int(found[1]) for name in names if (found := re.search(r"-of-(\d+)", name))}
    if totals - {len(names)}:
        raise ValueError(f"there are {len(names)} {role} files, but their names say {max(totals)}")


def named(names: Iterable[str], pattern: str) -> list[str]:
    """The names whose lower-case form matches the pattern, in the order of shards."""
    return in_shard_order(name for name in names if re.fullmatch(pattern, name.lower()))
