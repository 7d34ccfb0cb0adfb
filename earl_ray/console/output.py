"""Writing a command's output without losing the user's work or leaving half of its own."""

import hashlib
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from earl_ray.errors import InputError
from earl_ray.results.words import inert
from earl_ray.store.files import write_atomically


class CsvOutput:
    """The CSV file of a command's `--out`. It replaces that command's own unedited output, and nothing else.

    A hidden file beside it holds the checksum of what was written.
    """

    def __init__(self, out: str, command: str) -> None:
        """Check the target, so that a refusal comes before any work."""
        self.path, self._command = Path(out).expanduser(), command
        self._record = self.path.parent / f".{self.path.name}.checksum"
        with self._explaining_errors():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._replaceable_checksums()

    def write(self, frame: pd.DataFrame) -> None:
        """Write the table, with any text that a spreadsheet would run made inert."""
        texts = {str(name): frame[name].map(inert) for name in frame.select_dtypes(exclude="number")}
        content = frame.assign(**texts).to_csv(index=False, float_format="%.6g").encode()
        checksum = self._checksum(content)
        with self._explaining_errors():
            # Checked again, because the user may have saved the file while the command ran.
            old = self._replaceable_checksums()
            # Both versions are recorded for now, so that either can be replaced after a crash.
            write_atomically(self._record, b"\n".join([*old, checksum]))
            write_atomically(self.path, content)
            write_atomically(self._record, checksum)

    def _replaceable_checksums(self) -> list[bytes]:
        """The checksum of the present file, if there is one. Raises unless it is this command's own output."""
        if os.path.lexists(self.path) and not self.path.is_file():
            # A write would put a file in the place of a device, such as /dev/null, or of a link.
            raise InputError(f"--out: cannot write to {self.path}: it is not a plain file.")
        content = self.path.read_bytes() if self.path.exists() else b""
        if not content:
            return []
        recorded = self._record.read_bytes().splitlines() if self._record.exists() else []
        checksum = self._checksum(content)
        if checksum not in recorded:
            raise InputError(
                f"--out: {self.path} would be lost: {self._command} did not write it, or it was edited since. "
                "Move it, or choose another name."
            )
        return [checksum]

    def _checksum(self, content: bytes) -> bytes:
        return f"{self._command} {hashlib.sha256(content).hexdigest()}".encode()

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"--out: cannot write to {self.path}: {error.strerror}.") from None


@contextmanager
def terminate_as_interrupt() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C, so that a command that is told to stop removes its unfinished output."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
