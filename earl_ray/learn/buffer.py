"""The replay buffer. It holds sample ids, never images, and no id twice."""

from typing import Any

import numpy as np
import torch


class Buffer:
    """Entries in slots 0 to `size` - 1. `ids`, `tasks` and `scores` are arrays by slot.

    `samples` is the size of the training set, so that a huge `capacity` reserves no more room than can be filled. With
    a `logit_width`, it also keeps each entry's `logits`.
    """

    def __init__(self, capacity: int, samples: int, logit_width: int | None, device: torch.device) -> None:
        self.capacity = capacity
        self.size = 0
        # For reservoir sampling: counted over all epochs and tasks.
        self.candidates_seen = 0
        room = min(capacity, samples)
        self._ids = np.zeros(room, np.int64)
        self._tasks = np.zeros(room, np.int64)
        self._scores = np.zeros(room, np.float64)
        self._held: set[int] = set()
        self.logits = None if logit_width is None else torch.zeros(room, logit_width, device=device)

    @property
    def ids(self) -> np.ndarray:
        """Each entry's sample id."""
        return self._ids[: self.size]

    @property
    def tasks(self) -> np.ndarray:
        """The task during which each entry came in."""
        return self._tasks[: self.size]

    @property
    def scores(self) -> np.ndarray:
        """Each entry's latest score. NaN where no part of the method scores."""
        return self._scores[: self.size]

    @property
    def is_full(self) -> bool:
        """Whether a new entry must replace one."""
        return self.size == self.capacity

    def __contains__(self, sample_id: int) -> bool:
        return sample_id in self._held

    def put(self, slot: int, sample_id: int, task: int, score: float) -> None:
        """Overwrite a slot, or take the first free one, which is `size`."""
        if slot == self.size:
            self.size += 1
        else:
            self._held.remove(int(self._ids[slot]))
        self._held.add(sample_id)
        self._ids[slot], self._tasks[slot], self._scores[slot] = sample_id, task, score

    def slots_of(self, ids: np.ndarray) -> np.ndarray:
        """Where these samples are. All must be held."""
        order = self.ids.argsort()
        return order[self.ids.searchsorted(ids, sorter=order)]

    def keep_only(self, is_kept: np.ndarray) -> None:
        """Drop the other entries. Those that are kept move to the first slots."""
        kept = np.flatnonzero(is_kept)
        for values in (self._ids, self._tasks, self._scores):
            values[: len(kept)] = values[kept]
        if self.logits is not None:
            self.logits[: len(kept)] = self.logits[kept]
        self.size = len(kept)
        self._held = set(self.ids.tolist())

    def clear(self) -> None:
        """Drop every entry, and start counting candidates anew."""
        self.size = self.candidates_seen = 0
        self._held.clear()

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Slots for one replay batch, without replacement."""
        return random.choice(self.size, min(count, self.size), replace=False, shuffle=False)

    def state_dict(self) -> dict[str, Any]:
        """Its entries, for a checkpoint."""
        arrays = {"ids": self.ids, "tasks": self.tasks, "scores": self.scores}
        tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return {**tensors, "candidates_seen": self.candidates_seen, "logits": self.logits}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Hold exactly the entries of a `state_dict`."""
        self.size, self.candidates_seen = len(state["ids"]), state["candidates_seen"]
        self.ids[:], self.tasks[:], self.scores[:] = (state[name].numpy() for name in ("ids", "tasks", "scores"))
        self._held = set(self.ids.tolist())
        if self.logits is not None:
            self.logits.copy_(state["logits"])
