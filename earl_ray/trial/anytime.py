"""Testing a model at even steps through the stream, for the anytime accuracy of Koh et al. (2022)."""

from collections.abc import Callable, Iterator
from functools import partial

from earl_ray.errors import InputError
from earl_ray.learn.base import Epoch
from earl_ray.learn.bench import Bench
from earl_ray.protocol.stream import Stream, Task


class AnytimeTests:
    """Tests the model each time that a further `every` samples have streamed past. Each epoch counts them again.

    A learner calls `bench.streamed` whenever its predictor has taken in more samples. A test that falls before any
    such call, in a learner that makes none, gets the model as it stood when the epoch began.

    Args:
        accuracy: Tests the model as it is, during a task.
        record: Takes a row of the `anytime` table as keywords.
    """

    def __init__(
        self,
        every: int,
        stream: Stream,
        bench: Bench,
        accuracy: Callable[[Task], float | None],
        record: Callable[..., None],
    ) -> None:
        self._every = every
        self._bench = bench
        self._accuracy = accuracy
        self._record = record
        self._task_lengths = [task.epochs * len(task.sample_ids) for task in stream.tasks]
        if every > (length := sum(self._task_lengths)):
            raise InputError(f"anytime_every: {every:,} is more than the {length:,} samples of the whole stream.")
        # Positions in the stream: the learner's, and that of the next test.
        self._position = self._next_test = 0

    def during(self, task: Task, first_epoch: int, epochs: Iterator[Epoch]) -> Iterator[Epoch]:
        """Pass on a task's epochs, and make the tests that fall into each."""
        for index in range(first_epoch, task.epochs):
            start = sum(self._task_lengths[: task.index]) + index * len(task.sample_ids)
            end = start + len(task.sample_ids)
            self._position, self._next_test = start, (start // self._every + 1) * self._every
            at_start = self._accuracy(task) if self._next_test < end else None

            self._bench.on_streamed = partial(self._advance, task, end)
            epoch = next(epochs)
            self._bench.on_streamed = None

            if self._position == start:
                self._answer(task, end - 1, at_start)
            # The tests at the last batch wait until now, so that they see what the learner does at a task's end.
            if self._next_test <= end:
                self._answer(task, end, self._accuracy(task))
            yield epoch
        yield from epochs

    def _advance(self, task: Task, end: int, samples: int) -> None:
        self._position += samples
        if self._next_test <= self._position < end:
            self._answer(task, self._position, self._accuracy(task))

    def _answer(self, task: Task, last: int, accuracy: float | None) -> None:
        """Give this result to every open test up to the position `last`."""
        while self._next_test <= last:
            self._record(task=task.index, samples_seen=self._next_test, accuracy=accuracy)
            self._next_test += self._every
