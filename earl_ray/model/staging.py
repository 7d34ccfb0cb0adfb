"""Writing an export's folder whole or not at all."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from earl_ray.errors import InputError, SweepError
from earl_ray.store.model_files import CARD

# The export is built in this subfolder of its target. It holds training samples, so even after a kill they lie in
# plain sight, and only where the user asked for them.
UNFINISHED = "earl_ray-unfinished"
_OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def new_folder(out: Path, option: str = "--out") -> Iterator[Path]:
    """Yield an empty folder to fill. Its files move into `out` at the end, and are deleted after an error.

    `out` must be new or empty, apart from what a killed call left there. `option` names it in an error.
    """
    with ExitStack() as cleanup:
        try:
            staging = _claim(out, option, cleanup)
        except Timeout:
            raise InputError(f"{option}: another command is writing to {out}. Choose a new folder.") from None
        except OSError as error:
            raise InputError(f"{option}: cannot write to {out}: {error.strerror}.") from None
        try:
            yield staging
            # The card goes last, because it is what makes the folder an export.
            paths = sorted(staging.iterdir(), key=lambda path: path.name == CARD)
            if taken := [path.name for path in paths if os.path.lexists(out / path.name)]:
                raise FileExistsError(f"{taken[0]} was saved there meanwhile, and nothing is ever overwritten.")
            for path in paths:
                path.rename(out / path.name)
        except OSError as error:
            raise SweepError(f"Nothing was written to {out}: {error}") from None
        except InputError as error:
            # Images are decoded into the staging folder, so a full disk would otherwise be blamed on the data.
            cause = error.__context__
            if isinstance(cause, OSError) and cause.errno in _OUT_OF_ROOM:
                raise SweepError(f"Nothing was written to {out}: {cause}") from None
            raise


def _claim(out: Path, option: str, cleanup: ExitStack) -> Path:
    """Make and lock the staging folder, and register its removal with `cleanup`."""
    if not out.exists():
        out.mkdir(parents=True)
        cleanup.callback(_remove_if_empty, out)
    elif not out.is_dir() or any(path.name != UNFINISHED for path in out.iterdir()):
        raise InputError(f"{option}: {out} exists and is not empty. Choose a new folder: nothing is ever overwritten.")
    unfinished = out.resolve() / UNFINISHED
    unfinished.mkdir(exist_ok=True)
    lock = FileLock(unfinished / "lock", blocking=False)
    lock.acquire()
    staging = unfinished / "model"
    cleanup.callback(_remove_if_empty, unfinished)
    cleanup.callback(Path(lock.lock_file).unlink, missing_ok=True)
    cleanup.callback(lock.release)
    cleanup.callback(shutil.rmtree, staging, ignore_errors=True)
    if staging.exists():
        # The lock was free, so the command that wrote this is dead.
        shutil.rmtree(staging)
    staging.mkdir()
    return staging


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
