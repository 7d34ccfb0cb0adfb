"""Finding the other sweeps on the cluster. Each sweep's mailbox has a name, and ends with its driver."""

import time
import uuid
from contextlib import suppress
from typing import Any

import ray

from earl_ray.cluster.actors import start_beside_driver
from earl_ray.cluster.mailbox import Mailbox
from earl_ray.cluster.sharing import Standing

_NAMESPACE = "earl_ray.sweeps"
# Short beside the seconds that a new sweep's workers take to start.
_ASK_SECONDS = 0.5


class Neighbours:
    """Starts this sweep's `mailbox` where the others find it, and asks theirs how they stand."""

    def __init__(self) -> None:
        self._own_name = uuid.uuid4().hex
        self.mailbox = start_beside_driver(Mailbox, name=self._own_name, namespace=_NAMESPACE)
        self._asked_at = 0.0
        # Each of these is by the mailbox's name.
        self._mailboxes: dict[str, Any] = {}
        self._questions: dict[str, ray.ObjectRef] = {}
        self._standings: dict[str, Standing] = {}

    def standings(self) -> list[Standing]:
        """What the others last said. It never waits for an answer."""
        if time.monotonic() - self._asked_at >= _ASK_SECONDS:
            self._asked_at = time.monotonic()
            self._ask()
        for name, question in list(self._questions.items()):
            if ray.wait([question], timeout=0)[0]:
                del self._questions[name]
                self._standings.pop(name, None)
                # The sweep may have ended, may not have begun, or may come from a release that says other things.
                with suppress(ray.exceptions.RayError, KeyError):
                    fields = ray.get(question)
                    self._standings[name] = Standing(*(fields[field] for field in Standing._fields))
        return list(self._standings.values())

    def _ask(self) -> None:
        actors: list[Any] = ray.util.list_named_actors(all_namespaces=True)
        names = {actor["name"] for actor in actors if actor["namespace"] == _NAMESPACE} - {self._own_name}
        for by_name in (self._mailboxes, self._questions, self._standings):
            for gone in by_name.keys() - names:
                del by_name[gone]
        for name in names - self._questions.keys():
            # Ray raises this if the sweep has ended since it was listed.
            with suppress(ValueError):
                if name not in self._mailboxes:
                    self._mailboxes[name] = ray.get_actor(name, namespace=_NAMESPACE)
                self._questions[name] = self._mailboxes[name].standing.remote()
