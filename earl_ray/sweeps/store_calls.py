"""Calls of the store in a pool of threads, so that the driver never waits for a disk or a bucket."""

import queue
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from earl_ray.store.store import Store
from earl_ray.sweeps.outage import stopping_on_outage

# The threads mostly wait. At 200 ms a write, 256 workers with trials of 20 seconds keep about half of these busy.
_THREADS_FOR_A_BUCKET = 64
# In a folder, commits take turns under the store's lock, so more threads would only wait for that.
_THREADS_FOR_A_FOLDER = 4

Returned = TypeVar("Returned")


class _Call(NamedTuple):
    run: Callable[[], Any]
    then: Callable[[Any], object]
    weight: int


class StoreCalls:
    """Runs calls side by side, but those with the same key in their order. Use it from one thread only.

    The key is a trial's id. So an old checkpoint never replaces a newer one or outlives the trial's result, and a
    trial that is tried again finds its last checkpoint.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        threads = _THREADS_FOR_A_FOLDER if store.files.is_local else _THREADS_FOR_A_BUCKET
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix="store")
        # By key. The first of each is in the pool.
        self._calls: dict[str, deque[_Call]] = {}
        self._returned: queue.SimpleQueue[tuple[str, Future[Any]]] = queue.SimpleQueue()
        # Of all the calls that have not been settled.
        self.weight = 0

    def __bool__(self) -> bool:
        """Whether any call has not been settled."""
        return bool(self._calls)

    def __contains__(self, key: str) -> bool:
        return key in self._calls

    def submit(
        self,
        key: str,
        run: Callable[[], Returned],
        then: Callable[[Returned], object] = lambda returned: None,
        weight: int = 0,
    ) -> None:
        """Have the pool call `run`. A later `settle` passes what it has returned to `then`."""
        calls = self._calls.setdefault(key, deque())
        calls.append(_Call(run, then, weight))
        self.weight += weight
        if len(calls) == 1:
            self._start(key)

    def settle(self, timeout: float | None) -> bool:
        """Take up a call that has returned within `timeout`, if there is one. After an error, no call is started."""
        try:
            key, future = self._returned.get(block=bool(self), timeout=timeout)
        except queue.Empty:
            return False
        try:
            with stopping_on_outage(self._store):
                returned = future.result()
        except Exception:
            self.abandon()
            raise
        call = self._calls[key].popleft()
        self.weight -= call.weight
        if self._calls[key]:
            self._start(key)
        else:
            del self._calls[key]
        call.then(returned)
        return True

    def finish(self) -> None:
        """Wait for all calls, and settle them."""
        while self:
            self.settle(timeout=None)

    def abandon(self) -> None:
        """Drop the calls that have not begun. Those that have will still end before the process does."""
        self._calls.clear()
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _start(self, key: str) -> None:
        future = self._pool.submit(self._calls[key][0].run)
        future.add_done_callback(lambda done: self._returned.put((key, done)))
