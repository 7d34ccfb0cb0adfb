"""A sweep's real driver and mailbox without Ray. The test plays the jobs."""

from collections import deque
from unittest.mock import Mock, patch

from earl_ray.cluster.capacity import Capacity, Node
from earl_ray.cluster.gpu_policy import GpuPolicy
from earl_ray.cluster.mailbox import Mailbox, MailboxClient
from earl_ray.cluster.messages import Claim, JobEnded, Presence
from earl_ray.cluster.sharing import Standing
from earl_ray.sweeps.driver import Driver
from earl_ray.sweeps.monitor import Monitor
from earl_ray.sweeps.trial_queue import TrialQueue


class PlayedSweep:
    """Each step waits for the store, which has one thread, so that a test sees the same order every time."""

    def __init__(self, search, store, backlog, studies=(), nodes=None, display=None):
        self.display = display or Mock(label=lambda trial: "")
        self.store, self.mailbox = store, Mailbox()
        queue, capacity = TrialQueue(backlog.trials, studies), Capacity(lambda: nodes or [Node(3, 0)], None)
        policy = GpuPolicy(capacity, search.resources, backlog.trials, queue.count_waiting)
        with patch("earl_ray.sweeps.store_calls._THREADS_FOR_A_FOLDER", 1):
            monitor = Monitor(search.name, backlog, self.display)
            self.driver = Driver(search, store, queue, capacity, policy, monitor, has_success=False)
        # The jobs that are out, by number, and the number of the job that runs each trial, by the trial's id.
        self.jobs, self.running = {}, {}
        self.started, self.killed, self.fetched = [], [], []
        # The other played sweeps on its cluster.
        self.neighbours = []
        self.claims, self._ended = {}, deque()

    def step(self, waits=True):
        """Step the driver until it and the store have nothing more to do, or just once."""
        while True:
            ended = [self._ended.popleft() for _ in range(len(self._ended))]
            messages = self.mailbox.collect([number for number, _ in ended])
            others = [Standing(**fields) for other in self.neighbours if (fields := other.mailbox.standing())]
            with patch("earl_ray.sweeps.driver._STORE_PATIENCE_SECONDS", 60 if waits else 0):
                orders = self.driver.step([*messages, *ended], others)
            for number in self.mailbox.follow(orders):
                self.end(number, "")
            for number, demand in orders.start.items():
                self.jobs[number] = MailboxClient(number, demand, self._call)
                self.started.append(demand)
            self.killed += orders.kill
            self.fetched += orders.clear_up
            if not waits:
                return
            self.driver._calls.finish()
            if not (messages or ended or self._ended or orders.start):
                return

    def take(self):
        """The trial that the oldest idle job gets, or None if none gets one. Jobs that are told to leave end."""
        while True:
            self.step()
            for number in [number for number in self.jobs if number not in self.running.values()]:
                answer = self.mailbox.claim(number, self.jobs[number].demand)
                if isinstance(answer, Claim):
                    self.running[answer.trial.id], self.claims[answer.trial.id] = number, answer
                    return answer.trial
                if answer is Presence.LEFT:
                    self.end(number, "")
            if not self._ended:
                return None

    def checkpoint(self, trial):
        """What the trial was given to resume from."""
        return self.claims[trial.id].checkpoint

    def receive(self, message):
        """Post a message from the job that runs its trial."""
        self.jobs[self.running[message.trial_id]].post(message)

    def finish(self, message):
        """Post a trial's last message, and let the driver act on it."""
        self.receive(message)
        del self.running[message.trial_id]
        self.step()

    def lose(self, trial, cause="killed"):
        """End the job that runs the trial."""
        self.end(self.running.pop(trial.id), cause)
        self.step()

    def end(self, number, cause):
        del self.jobs[number]
        self._ended.append((number, JobEnded(cause)))

    def notes(self):
        return [call.args[0] for call in self.display.note.call_args_list]

    def _call(self, method, *arguments):
        return getattr(self.mailbox, method)(*arguments)
