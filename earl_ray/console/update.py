"""`earl-ray update`."""

from pathlib import Path

from earl_ray.console.export import import_exporter, warn_of_buffer
from earl_ray.console.output import terminate_as_interrupt
from earl_ray.errors import InputError, SweepError
from earl_ray.learn.divergence import Diverged
from earl_ray.learn.hardware import keep_freed_memory
from earl_ray.model.export import write_export
from earl_ray.model.model import Model
from earl_ray.model.staging import new_folder
from earl_ray.serving.update import MAY_BE_SET, update
from earl_ray.settings.search import parse_overrides


def main(model: str, source: str, out: str, assignments: list[str], without_buffer: bool) -> int:
    """Teach an export new data, and write the result to a new folder."""
    changes = parse_overrides(assignments)
    if wrong := [name for name, values in changes.items() if name not in MAY_BE_SET or len(values) > 1]:
        raise InputError(f"--set {wrong[0]}: an update takes one value each for {', '.join(MAY_BE_SET)}.")
    old, target = Path(model).expanduser(), Path(out).expanduser()
    if target.resolve().is_relative_to(old.resolve()):
        raise InputError("--out: the old export is never changed. Choose a folder outside it.")
    keep_freed_memory()
    with Model.opened(old, to_learn=True, note=print) as opened, terminate_as_interrupt(), new_folder(target) as folder:
        given = {name: value for name, (value,) in changes.items() if value is not None}
        opened.caches_features = True
        try:
            saved = update(opened, source, given, folder, print).saved
        except Diverged as error:
            raise SweepError(f"Nothing was written, because {error}") from None
        import_exporter()
        write_export(saved.files(), saved.weights, folder, with_buffer=not without_buffer)
        warn_of_buffer(folder)
    print(f"Wrote the updated model to {out}")
    return 0
