"""Joining the cluster that the sweep was given, or starting a private one."""

import logging
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from unittest.mock import patch

from earl_ray.errors import InputError, SweepError, describe

_EVERYWHERE = {
    "RAY_USAGE_STATS_ENABLED": "0",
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
}


@contextmanager
def connected() -> Iterator[Path]:
    """Yields a scratch folder. Ray reads some of its settings on import, so enter this before importing it."""
    address = os.environ.get("RAY_ADDRESS", "local") or "local"
    environment = _EVERYWHERE
    if address == "local":
        environment = {**environment, **_PRIVATE, "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with (
        patch.dict(os.environ, environment),
        tempfile.TemporaryDirectory(prefix="earl_ray-", ignore_cleanup_errors=True) as scratch,
        # Ray and Tune print banners and cluster events here, whatever their verbosity.
        Path(os.devnull).open("w") as nowhere,
        redirect_stdout(nowhere),
    ):
        import ray

        try:
            _start_private(Path(scratch)) if address == "local" else _join(address)
            yield Path(scratch)
        except ray.exceptions.RayError as error:
            cause = describe(error).splitlines()[0]
            raise SweepError(f"Stopped, because the cluster failed ({cause}). Run the same command to go on.") from None
        finally:
            ray.shutdown()


def _start_private(scratch: Path) -> None:
    import ray

    # Ray's head asks the cloud metadata addresses where it runs unless its home holds this file. No setting
    # turns that off, so its processes get a scratch home, and only the workers get the real one.
    (scratch / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    workers = {"HOME": str(Path.home()), "GLOO_SOCKET_IFNAME": _loopback(), "NCCL_SOCKET_IFNAME": _loopback()}
    with patch.dict(os.environ, HOME=str(scratch)):
        ray.init(
            address="local",
            include_dashboard=False,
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
            f"Cannot join the cluster at RAY_ADDRESS={address}: {error} Unset it to run on this machine."
        ) from None


def _loopback() -> str:
    return "lo0" if os.uname().sysname == "Darwin" else "lo"
