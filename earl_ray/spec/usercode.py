"""A user's own method: its source, which identifies it and travels to the workers, and the recipe in it."""

import ast
import importlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from earl_ray.errors import InputError, describe
from earl_ray.locations import cache_folder
from earl_ray.spec.identity import digest
from earl_ray.spec.recipes import Recipe

MAX_SOURCE_BYTES = 2**24


@dataclass(frozen=True, eq=False)
class UserMethod:
    name: str  # package.module:name
    sources: dict[str, bytes]  # by path

    @property
    def revision(self) -> str:
        return digest([self.name, {path: source.hex() for path, source in self.sources.items()}])

    @contextmanager
    def loaded(self) -> Iterator[Recipe]:
        """Its recipe, from a copy of exactly these sources. Whatever the process had under their names comes back."""
        folder = cache_folder("methods", self.revision)
        with FileLock(f"{folder}.lock"):
            for path, source in self.sources.items():
                if not (copy := folder / path).is_file() or copy.read_bytes() != source:
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    copy.write_bytes(source)
        tops = {Path(path).parts[0].removesuffix(".py") for path in self.sources}

        def unload() -> dict:
            return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in tops}

        before = unload()
        sys.path.insert(0, str(folder))
        importlib.invalidate_caches()
        try:
            yield self._recipe()
        finally:
            sys.path.remove(str(folder))
            unload()
            sys.modules.update(before)

    def _recipe(self) -> Recipe:
        module, _, name = self.name.partition(":")
        try:
            found = getattr(importlib.import_module(module), name)
        except Exception as error:
            raise InputError(f"method: cannot load {self.name}. {describe(error)}") from None
        if not isinstance(found, Recipe):
            raise InputError(f"method: {self.name} must be made by earl_ray.recipe(...).")
        return found


def find_user_method(name: str, folders: Sequence[Path]) -> UserMethod:
    """Its module is looked for in these folders, and then where Python looks."""
    module = name.partition(":")[0]
    root = next((each for each in [*folders, *map(Path, sys.path)] if _file(each, module)), None)
    if root is None:
        raise InputError(
            f"method: there is no module {module} in the search file's folder or the working directory. "
            "Go to its folder, or add that to PYTHONPATH."
        )
    # Among installed packages, only its own belongs to it.
    only = module.partition(".")[0] if root.name in ("site-packages", "dist-packages") else None
    sources: dict[str, bytes] = {}
    pending = [module]
    while pending:
        current = pending.pop()
        top = current.partition(".")[0]
        pending += [current.rpartition(".")[0]] if "." in current else []
        path = _file(root, current)
        if path and path.as_posix() not in sources and top != "earl_ray" and only in (None, top):
            sources[path.as_posix()] = (root / path).read_bytes()
            pending += _imports(sources[path.as_posix()], path)
        if sum(map(len, sources.values())) > MAX_SOURCE_BYTES:
            raise InputError(f"method: the source of {module} and of what it imports from its folder is over 16 MiB.")
    return UserMethod(name, sources)


def _file(root: Path, module: str) -> Path | None:
    stem = module.replace(".", "/")
    return next((path for path in (Path(stem, "__init__.py"), Path(f"{stem}.py")) if (root / path).is_file()), None)


def _imports(source: bytes, path: Path) -> list[str]:
    """Whatever could be a module that it imports, also inside a function."""
    try:
        nodes = list(ast.walk(ast.parse(source, path)))
    except (SyntaxError, ValueError) as error:
        raise InputError(f"method: cannot load {path}. {describe(error)}") from None
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            package = [*(path.parts[: -node.level] if node.level else ()), *([node.module] if node.module else ())]
            names += [".".join([*package, alias.name]) for alias in node.names]
    return names
