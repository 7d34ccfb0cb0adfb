"""Giving a sweep up when all its first trials fail for the same cause."""

from earl_ray.errors import SweepError
from earl_ray.store.schema import Row
from earl_ray.sweeps.trial_queue import TrialQueue

# If a sweep begins with this many failures of one kind, the cause is likely common to all its trials.
GIVE_UP_AFTER = 5
# Neighbours in the queue are much alike, so before giving up the sweep tries the queue's end and its middle.
_SCOUT_POSITIONS = (1.0, 0.5)
# One failure may be chance, so those trials are brought forward only after this many.
_SCOUT_AFTER = 2
# Errors are of one kind if they agree in this many letters. Later come the details that differ.
_KIND_LETTERS = 80


class EarlyFailures:
    """The failures of a sweep, for as long as they are all that it has, and all alike."""

    def __init__(self, has_success: bool) -> None:
        """`has_success` says that the store already has a complete trial of this search."""
        self.are_all_alike = not has_success
        # By trial id.
        self._causes: dict[str, str] = {}
        self._scouts: list[str] = []

    def record(self, row: Row) -> None:
        """Take the row of a trial that has ended."""
        if row["status"] != "failed":
            self.are_all_alike = False
        elif self.are_all_alike:
            self._causes[row["trial_id"]] = row["error"]
            self.are_all_alike = len({_kind_of(cause) for cause in self._causes.values()}) == 1

    def send_scout(self, queue: TrialQueue, workers: int) -> None:
        """While all have failed alike, let a trial from elsewhere in the queue go first."""
        if self.are_all_alike and len(self._causes) >= _SCOUT_AFTER and len(self._scouts) < len(_SCOUT_POSITIONS):
            trial = queue.bring_forward(workers, _SCOUT_POSITIONS[len(self._scouts)])
            self._scouts += [trial.id] if trial else []

    def reason_to_give_up(self) -> SweepError | None:
        """The error that ends the sweep, once enough trials have failed alike, those from elsewhere included."""
        has_enough = self.are_all_alike and len(self._causes) >= GIVE_UP_AFTER
        if has_enough and all(trial_id in self._causes for trial_id in self._scouts):
            cause = next(iter(self._causes.values()))
            return SweepError(f"Stopped, because the first {len(self._causes)} trials all failed alike: {cause}")
        return None


def _kind_of(cause: str) -> str:
    """A message without its sizes and addresses."""
    return "".join(letter for letter in cause[:_KIND_LETTERS] if not letter.isdigit())
