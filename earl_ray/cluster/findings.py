"""The lines of `earl-ray check`. Imports neither Ray nor torch."""

from typing import Literal, NamedTuple

from earl_ray.errors import InputError, SweepError, describe
from earl_ray.locations import without_credentials


class Finding(NamedTuple):
    """The outcome of one check. With `slow`, sweeps work, but without a speed-up."""

    check: str
    where: str
    result: Literal["ok", "slow", "skipped", "FAILED"]
    details: str

    @classmethod
    def of_error(cls, check: str, where: str, error: Exception) -> "Finding":
        """A failed check. Of an error from another process, the last line says most."""
        text = str(error) if isinstance(error, InputError | SweepError) else describe(error).strip().splitlines()[-1]
        return cls(
            check, where, "FAILED", without_credentials(" ".join(text.removeprefix("Stopped, because ").split()))
        )
