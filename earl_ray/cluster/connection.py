"""Joining the cluster that the sweep was given, or starting a private one."""

import logging
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path

from earl_ray.errors import InputError, Interrupted, SweepError, describe

_EVERYWHERE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # The default of later releases. Without it, Ray 2.55 prints a warning.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_SCHEDULER_EVENTS": "0",
    "RAY_TRAIN_V2_ENABLED": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "1",
    # The store is the record. Tune's own snapshots grow with the number of trials and are never read.
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
}
_PRIVATE = {
    # Despite its name, this gives the node a loopback address on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    # Ray runs its workers at nice 15, where any busy process starves them. They keep the sweep's own priority.
    "RAY_worker_niceness": "0",
    # Workers that start ahead lack the sweep's environment, so they would never be used.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # Nothing reads a private Ray's metrics.
    "RAY_enable_metrics_collection": "0",
}
# A socket's path may have 103 bytes on macOS and 107 on Linux, and Ray adds up to 75 to its temporary folder's.
_LONGEST_TEMPORARY_PATH = 28
# Ray writes about a megabyte of logs as it starts, and hangs or crashes if it cannot.
_LEAST_FREE_BYTES = 8 * 2**20
# The lower bound in pyproject.toml.
OLDEST_RAY = (2, 55)


@contextmanager
def connected() -> Iterator[Path]:
    """Connect to Ray, and yield a scratch folder. Enter this before importing Ray, which reads settings on import."""
    address = os.environ.get("RAY_ADDRESS") or "local"
    temporary_folders = [_temporary_folder(), _temporary_folder(os.environ.get("RAY_TMPDIR"))]
    if full := _full_disk(temporary_folders):
        raise InputError(full)
    with ExitStack() as stack:
        stack.enter_context(_environment(_EVERYWHERE))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="earl_ray-", ignore_cleanup_errors=True)))
        if address == "local":
            ray_folder = stack.enter_context(_short_path_to(temporary_folders[-1]))
            own = {"RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_TMPDIR": str(ray_folder)}
            stack.enter_context(_environment(_PRIVATE | own))
        # Ray and Tune print banners and cluster events here, whatever their verbosity.
        stack.enter_context(redirect_stdout(stack.enter_context(Path(os.devnull).open("w"))))

        import ray

        stack.callback(_shut_down)
        try:
            if address == "local":
                _start_private(scratch)
            else:
                _join(address)
                temporary_folders.append(Path(ray.get_runtime_context().get_temp_dir()))
            yield scratch
        except (InputError, Interrupted, BrokenPipeError):
            raise
        except Exception as error:
            # A full disk shows as any kind of error, in whichever of Ray's parts writes next.
            if full := _full_disk(temporary_folders):
                stopped = str(error) if isinstance(error, SweepError) else "The sweep has stopped."
                raise SweepError(f"{stopped} {full} Then run the same command to go on.") from None
            if not isinstance(error, ray.exceptions.RayError | OSError):
                raise
            cause = describe(error).splitlines()[0]
            culprit = "the cluster" if isinstance(error, ray.exceptions.RayError) else "a system call"
            raise SweepError(f"Stopped, because {culprit} failed ({cause}). Run the same command to go on.") from None


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """Set environment variables. On leaving, undo that and whatever Ray has set meanwhile."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in set(os.environ) - set(before):
            del os.environ[name]
        os.environ.update(before)


def _temporary_folder(chosen: str | None = None) -> Path:
    """The chosen folder, made if need be, or else the system's."""
    try:
        folder = Path(chosen or tempfile.gettempdir()).absolute()
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Ray needs a temporary folder that it can write to: {error}") from None
    return folder


def _full_disk(folders: list[Path]) -> str | None:
    """What to tell the user, if one of the temporary folders is on a full disk."""
    for folder in folders:
        if folder.is_dir() and shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
            return (
                f"The disk of {folder}, where Ray keeps its temporary files, is full. "
                "Make room there, or set TMPDIR and RAY_TMPDIR to a folder on another disk."
            )
    return None


@contextmanager
def _short_path_to(folder: Path) -> Iterator[Path]:
    """The folder, or a link to it if its path is too long for Ray's sockets. The files stay on the folder's disk."""
    if len(os.fsencode(folder)) <= _LONGEST_TEMPORARY_PATH:
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="earl-", dir="/tmp") as holder:
        link = Path(holder, "tmp")
        link.symlink_to(folder)
        yield link


def _start_private(scratch: Path) -> None:
    import ray

    # Ray's dashboard process, which starts even without a dashboard, asks the cloud metadata addresses where it runs
    # unless its home holds this file. So Ray's own processes get this home, and only the workers get the real one.
    (scratch / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    workers = {"HOME": str(Path.home()), "GLOO_SOCKET_IFNAME": _loopback(), "NCCL_SOCKET_IFNAME": _loopback()}
    with _environment({"HOME": str(scratch)}):
        ray.init(
            address="local",
            include_dashboard=False,
            # Ray would ask Google's metadata address about any device that looks like a TPU.
            resources={"TPU": 0},
            log_to_driver=False,
            logging_level=logging.CRITICAL,
            runtime_env={"env_vars": workers},
        )


def _join(address: str) -> None:
    import ray

    if address.startswith(("http://", "https://", "ray://")):
        raise InputError(
            f"RAY_ADDRESS={address} is an address for clients. Submit the sweep there with ray job submit, "
            "or give the head's HOST:PORT on a machine of the cluster."
        )
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.CRITICAL)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise InputError(
            f"Cannot join the cluster at RAY_ADDRESS={address}: {str(error).rstrip('.')}. If it asks for a token, "
            "set RAY_AUTH_MODE=token. Unset RAY_ADDRESS to run on this machine."
        ) from None
    except RuntimeError as error:
        if not (cure := _cure_for_mismatch(str(error))):
            raise
        raise InputError(f"Cannot join the cluster at RAY_ADDRESS={address}. {cure}") from None


def _cure_for_mismatch(message: str) -> str | None:
    """What to do about Ray's complaint that the cluster's versions differ from this process's, if it is that."""
    rays, pythons = re.findall(r"Ray: (\d+\.\d+\S*)", message), re.findall(r"Python: (\S+)", message)
    if len(rays) != 2 or len(pythons) != 2:
        return None
    (their_ray, our_ray), (their_python, our_python) = rays, pythons
    facts = f"It runs Ray {their_ray} on Python {their_python}, and this is Ray {our_ray} on Python {our_python}."
    if tuple(map(int, re.findall(r"\d+", their_ray)[:2])) < OLDEST_RAY:
        oldest = ".".join(map(str, OLDEST_RAY))
        return f"{facts} earl_ray needs Ray {oldest} or later, so upgrade Ray on all the cluster's nodes."
    pin = f"'ray[default,train,tune]=={their_ray}'"
    if their_python == our_python:
        return f"{facts} The two must be the same. Run: pip install {pin}"
    return f"{facts} The two must be the same. Install earl_ray with {pin} in an environment of Python {their_python}."


def _shut_down() -> None:
    import ray

    from earl_ray.cluster import private

    try:
        ray.shutdown()
    except OSError:
        # On a full disk, Ray fails to make a folder before it has ended its processes.
        private.end_own_processes()


def _loopback() -> str:
    return "lo0" if os.uname().sysname == "Darwin" else "lo"
