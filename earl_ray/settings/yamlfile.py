"""Reading a YAML file within limits, with every scalar left as text.

The setting, not YAML 1.1, decides what a scalar means: so `1e-2` is a number, `010` is ten, and a search may be
named `no`.
"""

import codecs
import itertools
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, ClassVar

import yaml

from earl_ray.errors import InputError
from earl_ray.settings.values import plain_key

# Far above any real search. They keep a wrong file, or aliases that expand exponentially, from exhausting memory.
MAX_BYTES = 2**20
MAX_DEPTH = 16
MAX_VALUES = 10**6
_MERGE = "tag:yaml.org,2002:merge"


class _TextLoader(yaml.CSafeLoader):
    yaml_implicit_resolvers: ClassVar = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
    }


class _TextDumper(yaml.SafeDumper):
    """It quotes a text only where `_TextLoader` would read it as something else."""

    yaml_implicit_resolvers: ClassVar = _TextLoader.yaml_implicit_resolvers  # type: ignore[misc]


def read_search_file(path: Path) -> bytes:
    """The file's content. Raises InputError if it cannot be read, or is too large."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the search file: {error.strerror}. Check the path.") from None
    if len(content) > MAX_BYTES:
        raise InputError(
            "The file is over 1 MiB, the limit for a search file. Use a grid in place of long lists of cases."
        )
    return content


def parse_yaml(content: bytes) -> Any:
    """The document, or None if it is empty. Raises InputError if it is invalid or over a limit."""
    try:
        _check_size(content)
        loader = _TextLoader(content)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_keys(root)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        cause = ", ".join(part for part in (error.context, error.problem) if part)
        raise InputError(
            f"{line}not valid YAML ({cause}). Indent with spaces, and put a space after each colon."
        ) from None
    except yaml.YAMLError as error:
        raise InputError(f"Not UTF-8 text ({str(error).splitlines()[0]}). Save the file as UTF-8.") from None


def rewritten(content: bytes, change: Callable[[str, str], str], without: Collection[str] = ()) -> bytes:
    """A search file in UTF-8, with `change(key, value)` in place of each value, and `without` these sections.

    If that changes nothing, the file keeps its comments and its layout.
    """

    def changed(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: changed(plain_key(name), each) for name, each in value.items()}
        if isinstance(value, list):
            return [changed(key, each) for each in value]
        return value if value is None else change(key, value)

    document = parse_yaml(content)
    if not isinstance(document, dict):
        raise InputError("This is not a search file.")
    new = {name: value for name, value in changed("", document).items() if plain_key(name) not in without}
    if new == document and not content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content
    return as_yaml(new)


def as_yaml(document: Any) -> bytes:
    """The content of a file that `parse_yaml` reads as this document. Every value must be a text, or None."""
    return yaml.dump(document, Dumper=_TextDumper, sort_keys=False, default_flow_style=None, encoding="utf-8")


def _check_size(content: bytes) -> None:
    """Measure the document with its aliases expanded, before anything expands them."""
    values = 0
    size_of: dict[str | None, int] = {}
    unclosed: list[tuple[str | None, int]] = []
    for event in yaml.parse(content, Loader=_TextLoader):
        line = f"line {event.start_mark.line + 1}" if event.start_mark else ""
        if getattr(event, "tag", None):
            raise InputError(f"{line}: a search file takes no YAML tags. Remove the word that starts with !.")
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, values))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = unclosed.pop()
            size_of[anchor] = values - before
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in unclosed):
                raise InputError(f"{line}: *{event.anchor} contains itself.")
            values += size_of.get(event.anchor, 1)
        elif isinstance(event, yaml.ScalarEvent):
            values += 1
        if len(unclosed) > MAX_DEPTH:
            raise InputError(f"{line}: nested more than {MAX_DEPTH} levels deep, the limit for a search file.")
        if values > MAX_VALUES:
            raise InputError(f"{line}: its aliases expand to over {MAX_VALUES:,} values, the limit for a search file.")


def _check_commas(node: yaml.SequenceNode) -> None:
    """To YAML, [1,000, 2,500] is four numbers."""
    pairs = [pair for pair in itertools.pairwise(node.value) if all(isinstance(each.value, str) for each in pair)]
    tight = [(left, right) for left, right in pairs if right.start_mark.index == left.end_mark.index + 1]
    for left, right in tight:
        written = f"{left.value},{right.value}"
        is_one_number = len(tight) < len(pairs) and re.fullmatch(r"\d{1,3},\d{3}", written)
        if is_one_number or re.fullmatch(r"\d+,0\d+", written):
            raise InputError(
                f"line {left.start_mark.line + 1}: {written} may be one number or two. "
                "Write numbers without commas, and put a space after each comma of a list."
            )


def _check_keys(root: yaml.Node) -> None:
    """YAML parsers let the last of two equal keys win, silently."""
    pending, visited = [root], set()
    while pending:
        node = pending.pop()
        if id(node) in visited or isinstance(node, yaml.ScalarNode):
            continue
        visited.add(id(node))
        if isinstance(node, yaml.SequenceNode):
            _check_commas(node)
            pending += node.value
            continue
        lines: dict[str, int] = {}
        for key, value in node.value:
            pending.append(value)
            if not isinstance(key, yaml.ScalarNode) or key.tag == _MERGE:
                continue
            name, line = plain_key(key.value), key.start_mark.line + 1
            if name in lines:
                raise InputError(f"line {line}: {name} is repeated from line {lines[name]}. Keep one of them.")
            lines[name] = line
