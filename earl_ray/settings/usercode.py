"""A user's own code: its source, which identifies it and travels to the workers, and what is named in it."""

import ast
import importlib
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from filelock import FileLock

from earl_ray.errors import InputError, describe
from earl_ray.locations import cache_folder
from earl_ray.settings.identity import digest
from earl_ray.settings.recipe import Recipe, UserPart
from earl_ray.settings.registry import RECIPES
from earl_ray.settings.userparts import user_part

# The source goes to every worker with each job, so it must stay small.
MAX_SOURCE_BYTES = 2**24
# The folder of the cache in which the copies lie, each in a subfolder named by its `text_digest`.
_COPIES = "methods"


@dataclass(frozen=True, eq=False)
class UserCode:
    """The value of one of the `CODE_SETTINGS`, with the modules that it needs from the user's folder."""

    setting: str
    name: str  # package.module:name
    sources: dict[str, bytes]  # by path
    # The revision under which a store already has this code, if that is another than `syntax_digest`.
    stored_revision: str | None = None
    # Only for code that stays on the driver: the folder that it is imported from, so that it finds the files beside it.
    folder: Path | None = None

    @property
    def revision(self) -> str:
        """What stands for the code in a trial's id."""
        return self.stored_revision or self.syntax_digest

    @cached_property
    def syntax_digest(self) -> str:
        """It changes with any edit to the sources, except to their comments, spacing and line ends."""
        return digest([self.name, {path: _syntax(source) for path, source in self.sources.items()}])

    @cached_property
    def text_digest(self) -> str:
        """It changes with any edit at all. Earlier releases stored it as the revision."""
        return digest([self.name, {path: source.hex() for path, source in self.sources.items()}])

    @contextmanager
    def loaded(self) -> Iterator[Any]:
        """The recipe of a method or the `UserPart` of anything else, from a copy of exactly these sources.

        Afterwards the process has again whatever modules it had under their names.
        """
        folder = str(self.folder or self._copy())
        shadowed = self._unload()
        sys.path.insert(0, folder)
        importlib.invalidate_caches()
        # Python takes bytecode for current if the file has the same size and was written in the same second.
        wrote_no_bytecode = sys.dont_write_bytecode
        sys.dont_write_bytecode |= self.folder is not None
        try:
            yield self._import()
        finally:
            sys.dont_write_bytecode = wrote_no_bytecode
            sys.path.remove(folder)
            self._unload()
            sys.modules.update(shadowed)

    def _copy(self) -> Path:
        folder = cache_folder(_COPIES, self.text_digest)
        with FileLock(f"{folder}.lock"):
            for path, source in self.sources.items():
                copy = folder / path
                if not copy.is_file() or copy.read_bytes() != source:
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    copy.write_bytes(source)
        return folder

    def _unload(self) -> dict[str, ModuleType]:
        packages = {Path(path).parts[0].removesuffix(".py") for path in self.sources}
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in packages}

    def _import(self) -> Recipe | UserPart:
        module, _, name = self.name.partition(":")
        try:
            found = getattr(importlib.import_module(module), name)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None
        except Exception as error:
            raise InputError(
                f"{self.setting}: cannot load {self.name}. {describe(error)}{_hint(self.setting)}"
            ) from None
        if self.setting != "method":
            return user_part(self.setting, found)
        if not isinstance(found, Recipe) or found.base is None:
            raise InputError(f"method: {self.name} must be made by earl_ray.recipe(...).")
        return found


class TrialCode(NamedTuple):
    """A trial's method, and the user's backbone, noise model and scenario if it has them."""

    recipe: Recipe
    backbone: UserPart | None = None
    noise: UserPart | None = None
    scenario: UserPart | None = None


@contextmanager
def loaded_code(method: str, user_code: Sequence[UserCode]) -> Iterator[TrialCode]:
    """A user's modules are importable only inside this context."""
    with ExitStack() as stack:
        found = {code.setting: stack.enter_context(code.loaded()) for code in user_code}
        yield TrialCode(found.pop("method", None) or RECIPES[method], **found)


def find_user_code(setting: str, name: str, folders: Sequence[Path]) -> UserCode:
    """Read the module of `package.module:name` from the first of these folders, or of Python's, that has it."""
    module = name.partition(":")[0]
    root = next((each for each in [*folders, *map(Path, sys.path)] if _file(each, module)), None)
    if root is None:
        raise InputError(
            f"{setting}: there is no module {module} in the search file's folder or the working directory. "
            f"Go to its folder, or add that to PYTHONPATH.{_hint(setting)}"
        )
    # Among installed packages, only its own belongs to it.
    is_installed = root.name in ("site-packages", "dist-packages")
    own_package = module.partition(".")[0]
    sources: dict[str, bytes] = {}
    pending = [module]
    while pending:
        current = pending.pop()
        package = current.partition(".")[0]
        if "." in current:
            pending.append(current.rpartition(".")[0])
        path = _file(root, current)
        belongs = package != "earl_ray" and (package == own_package or not is_installed)
        if path and belongs and path.as_posix() not in sources:
            sources[path.as_posix()] = (root / path).read_bytes()
            pending += _imports(setting, sources[path.as_posix()], path)
        if sum(map(len, sources.values())) > MAX_SOURCE_BYTES:
            raise InputError(
                f"{setting}: the source of {module} and of what it imports from its folder is over 16 MiB."
            )
    return UserCode(setting, name, sources, folder=root.resolve() if setting == "dataset" else None)


def in_user_code(error: BaseException) -> str:
    """Lines to add to an error's message that say where in a user's code it arose, or nothing."""
    copies = cache_folder(_COPIES)
    lines = []
    for frame in traceback.extract_tb(error.__traceback__):
        if Path(frame.filename).is_relative_to(copies):
            _, *own_path = Path(frame.filename).relative_to(copies).parts
            lines.append(f"\n  {'/'.join(own_path)}, line {frame.lineno}, in {frame.name}: {frame.line}")
    return "".join(lines)


def _hint(setting: str) -> str:
    return " A pretrained backbone is timm:NAME or hf:NAME." if setting == "backbone" else ""


def _file(root: Path, module: str) -> Path | None:
    stem = module.replace(".", "/")
    return next((path for path in (Path(stem, "__init__.py"), Path(f"{stem}.py")) if (root / path).is_file()), None)


def _syntax(source: bytes) -> list[Any]:
    """The nodes of the syntax tree. Unlike `ast.dump`, it leaves out empty fields, which each Python adds more of."""

    def described(value: object) -> str:
        return "node" if isinstance(value, ast.AST) else repr(value)

    tree = ast.parse(source)
    # Python 3.12.1 adds an empty text to some f-strings, and 3.11 and 3.13 do not.
    for text in [node for node in ast.walk(tree) if isinstance(node, ast.JoinedStr)]:
        text.values = [each for each in text.values if getattr(each, "value", None) != ""]
    nodes = []
    for node in ast.walk(tree):
        fields = {
            name: list(map(described, value)) if isinstance(value, list) else described(value)
            for name, value in ast.iter_fields(node)
            if value is not None and value != []
        }
        nodes.append([type(node).__name__, fields])
    return nodes


def _imports(setting: str, source: bytes, path: Path) -> list[str]:
    """Whatever could be a module that it imports, also inside a function."""
    try:
        nodes = list(ast.walk(ast.parse(source, path)))
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{setting}: cannot load {path}. {describe(error)}") from None
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            parents = path.parts[: -node.level] if node.level else ()
            package = [*parents, node.module] if node.module else list(parents)
            names += [".".join([*package, alias.name]) for alias in node.names]
    return names
