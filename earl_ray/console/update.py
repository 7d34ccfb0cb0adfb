"""`earl-ray update`."""

from collections.abc import Sequence
from pathlib import Path

from earl_ray.console.export import import_exporter, warn_of_buffer
from earl_ray.console.output import terminate_as_interrupt
from earl_ray.errors import InputError, SweepError
from earl_ray.learn.divergence import Diverged
from earl_ray.learn.hardware import keep_freed_memory
from earl_ray.model.export import write_export
from earl_ray.model.model import Model
from earl_ray.model.staging import new_folder
from earl_ray.serving.update import MAY_BE_SET, take_back, update
from earl_ray.settings.search import parse_overrides


def main(
    model: str,
    source: str | None,
    out: str,
    assignments: list[str],
    without_buffer: bool,
    forget: list[str],
    rename: list[str],
    drop: list[str],
) -> int:
    """Take samples and classes back from an export, teach it new data, and write the result to a new folder."""
    if not (source or forget or rename or drop):
        raise InputError("There is nothing to do. Give DATA, --forget, --rename or --drop.")
    changes = parse_overrides(assignments)
    if wrong := [name for name, values in changes.items() if name not in MAY_BE_SET or len(values) > 1]:
        raise InputError(f"--set {wrong[0]}: an update takes one value each for {', '.join(MAY_BE_SET)}.")
    if not source and (idle := [name for name in changes if not (forget and name == "label_column")]):
        raise InputError(f"--set {idle[0]}: it has no use without DATA.")
    old, target = Path(model).expanduser(), Path(out).expanduser()
    if target.resolve().is_relative_to(old.resolve()):
        raise InputError("--out: the old export is never changed. Choose a folder outside it.")
    keep_freed_memory()
    with Model.opened(old, to_learn=True, note=print) as opened, terminate_as_interrupt(), new_folder(target) as folder:
        given = {name: value for name, (value,) in changes.items() if value is not None}
        opened.caches_features = True
        try:
            renames = _renames(rename, opened.class_names)
            revised = take_back(opened, forget, renames, drop, given.get("label_column"), print)
            saved = (update(revised, source, given, folder, print) if source else revised).saved
        except Diverged as error:
            raise SweepError(f"Nothing was written, because {error}") from None
        import_exporter()
        card = write_export(saved.files(), saved.weights, folder, with_buffer=not without_buffer)
        warn_of_buffer(folder, card, not without_buffer)
    print(f"Wrote the updated model to {out}")
    return 0


def _renames(assignments: Sequence[str], class_names: Sequence[str]) -> dict[str, str]:
    """The new name by the old one. A class's own name may have an equals sign, as <=50K does."""
    renames: dict[str, str] = {}
    for text in assignments:
        old = max(
            (name for name in class_names if text.startswith(f"{name}=")), key=len, default=text.partition("=")[0]
        )
        if old == text or old in renames:
            raise InputError(f"--rename {text}: write OLD=NEW, once for each class.")
        renames[old] = text[len(old) + 1 :]
    return renames
