"""How workers get their trials and send back results, so that nodes need no shared disk. Imports no Ray.

The mailbox is bounded. A bulky message needs room in it, and keeps that room until the store has taken the message.
"""

import pickle
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from earl_ray.cluster.capacity import Demand
from earl_ray.cluster.messages import (
    Bulky,
    Claim,
    HeldUp,
    Message,
    Orders,
    PickledResult,
    Presence,
    Taken,
    WorkerMessage,
)
from earl_ray.store.schema import TrialResult
from earl_ray.trial.messages import Checkpoint, Encoding, Notice, Progress

# The weight of the messages that may be on their way to the store. The last to be admitted may exceed it.
ROOM = 512 * 2**20
# A message weighs its bytes, but at least this. So at most 256 are on their way, which a store takes in seconds.
_LEAST_WEIGHT = 2 * 2**20
# Checkpoints leave the rest of the room to results. A skipped one costs time only if its worker is then lost.
_ROOM_FOR_CHECKPOINTS = ROOM // 2
# But a trial that has had none for this long waits for room, so that it is not always the one to be skipped.
_LONGEST_UNSAVED_SECONDS = 300.0
# A worker that waits asks again after the first of these, and then ever more slowly, because hundreds may be waiting.
_SHORTEST_PAUSE_SECONDS = 0.02
_LONGEST_PAUSE_SECONDS = 0.5
_PAUSE_GROWTH = 1.25


def weight(message: Bulky) -> int:
    """The room that the message takes."""
    return max(_LEAST_WEIGHT, len(message.content))


class Mailbox:
    """Holds trials until workers claim them, and the workers' messages until the driver collects them."""

    def __init__(self) -> None:
        self._offers: dict[Demand, deque[Claim]] = defaultdict(deque)
        self._quotas: dict[Demand, int] = {}
        self._present: dict[Demand, set[int]] = defaultdict(set)
        # The jobs that get no more trials, and those of them that Tune has seen end.
        self._dismissed: set[int] = set()
        self._ended: set[int] = set()
        self._messages: dict[int, list[Message]] = defaultdict(list)
        # The room that is taken: by messages that each job is about to post, by those here, and by collected ones.
        self._reserved: Counter[int] = Counter()
        self._uncollected = self._unstored = 0
        # By job: what names its present trial, and the latest measures of each trial that Tune has not been told of.
        self._names: dict[int, dict[str, str]] = {}
        self._latest: dict[int, dict[str, dict[str, Any]]] = defaultdict(dict)
        self._standing: dict[str, Any] = {}

    def claim(self, job: int, demand: Demand) -> Claim | Presence:
        """The job's next trial. Without one, it is to ask again if it has `JOINED`, and to end if it has `LEFT`."""
        if job in self._dismissed:
            return Presence.LEFT
        present = self._present[demand]
        if job not in present:
            present.add(job)
            self._messages[job].append(Presence.JOINED)
        if len(present) > self._quotas.get(demand, 0):
            present.remove(job)
            self._dismissed.add(job)
            self._messages[job].append(Presence.LEFT)
            return Presence.LEFT
        if not self._offers[demand]:
            return Presence.JOINED
        claim = self._offers[demand].popleft()
        self._messages[job].append(Taken(claim.trial.id))
        self._names[job] = {"earl_ray_trial_id": claim.trial.id, "earl_ray_label": claim.label}
        return claim

    def reserve(self, job: int, amount: int, limit: int) -> bool:
        """Set room aside for a bulky message, unless `limit` is taken already."""
        if self._reserved.total() + self._uncollected + self._unstored >= limit:
            return False
        if job not in self._ended:
            self._reserved[job] += amount
        return True

    def post(self, job: int, message: Message) -> None:
        """Leave a message for the driver. A bulky one must have its room."""
        # A worker that was given up for lost may still send messages.
        if job in self._ended:
            return
        if isinstance(message, Bulky):
            self._reserved[job] -= weight(message)
            self._uncollected += weight(message)
        if isinstance(message, Progress) and message.points:
            latest = self._latest[job].setdefault(message.trial_id, dict(self._names[job]))
            for point in message.points:
                latest.update(point.values, epochs_done=point.step)
        messages = self._messages[job]
        if messages and (both := _as_one(messages[-1], message)):
            messages[-1] = both
        else:
            messages.append(message)

    def take_latest(self, job: int) -> list[dict[str, Any]]:
        """The latest measures of each of the job's trials that has posted any since the last call."""
        return list(self._latest.pop(job, {}).values())

    def collect(self, ended_jobs: list[int]) -> list[tuple[int, Message]]:
        """Take all messages, each with its job's number. Nothing more is taken from the jobs that have ended."""
        self._dismissed.update(ended_jobs)
        self._ended.update(ended_jobs)
        for present in self._present.values():
            present.difference_update(ended_jobs)
        for job in ended_jobs:
            for by_job in (self._reserved, self._names, self._latest):
                by_job.pop(job, None)
        collected = [(job, message) for job, messages in self._messages.items() for message in messages]
        self._messages.clear()
        self._unstored += self._uncollected
        self._uncollected = 0
        return collected

    def follow(self, orders: Orders) -> list[int]:
        """Take the driver's answer to the last `collect`. Returns the jobs to cancel that have not joined since."""
        for claim in orders.retries:
            self._offers[claim.demand].appendleft(claim)
        for claim in orders.offers:
            self._offers[claim.demand].append(claim)
        self._quotas, self._unstored = orders.quotas, orders.unstored
        self._standing = orders.standing._asdict() if orders.standing else {}
        cancelled = [job for job in orders.cancel if not any(job in present for present in self._present.values())]
        self._dismissed.update(cancelled)
        return cancelled

    def standing(self) -> dict[str, Any]:
        """For the other sweeps on the cluster: the fields of this one's `Standing`, or none if it has none."""
        return self._standing


class MailboxClient:
    """A worker's side of the mailbox. `call` runs one of the mailbox's methods, by name, and returns its answer."""

    def __init__(self, job: int, demand: Demand, call: Callable[..., Any]) -> None:
        self.job, self.demand, self._call = job, demand, call
        self._saved_at = time.monotonic()

    def next_claim(self) -> Claim | None:
        """Wait for the job's next trial. None means that the job is to end."""
        pauses = _pauses()
        while (answer := self._call("claim", self.job, self.demand)) is Presence.JOINED:
            time.sleep(next(pauses))
        self._saved_at = time.monotonic()
        return None if answer is Presence.LEFT else answer

    def post(self, message: WorkerMessage) -> None:
        """Send a message. While the store is behind, a checkpoint is skipped, and a result or a log waits."""
        sent = PickledResult(message.trial_id, pickle.dumps(message)) if isinstance(message, TrialResult) else message
        if isinstance(sent, Checkpoint) and time.monotonic() - self._saved_at < _LONGEST_UNSAVED_SECONDS:
            if not self._call("reserve", self.job, weight(sent), _ROOM_FOR_CHECKPOINTS):
                sent = Notice(sent.trial_id, "The store cannot keep up, so some checkpoints are skipped.")
        elif isinstance(sent, Bulky):
            self._await_room(sent)
        self._call("post", self.job, sent)
        if isinstance(sent, Checkpoint):
            self._saved_at = time.monotonic()

    def _await_room(self, message: Bulky) -> None:
        pauses = _pauses()
        while not self._call("reserve", self.job, weight(message), ROOM):
            self._call("post", self.job, HeldUp(message.trial_id, pause := next(pauses)))
            time.sleep(pause)


def _as_one(earlier: Message, later: Message) -> Message | None:
    """Two messages in a row as one, for the kinds that would pile up while the driver is slow to collect."""
    if isinstance(earlier, Progress) and isinstance(later, Progress):
        return replace(later, points=[*earlier.points, *later.points])
    if isinstance(earlier, HeldUp) and isinstance(later, HeldUp):
        return later._replace(seconds=earlier.seconds + later.seconds)
    return later if isinstance(earlier, Encoding) and isinstance(later, Encoding) else None


def _pauses() -> Iterator[float]:
    seconds = _SHORTEST_PAUSE_SECONDS
    while True:
        yield seconds
        seconds = min(_LONGEST_PAUSE_SECONDS, _PAUSE_GROWTH * seconds)
