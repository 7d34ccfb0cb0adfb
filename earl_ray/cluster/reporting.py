"""Reporting a job's measures to Tune, from the job's Tune trial."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray import tune

# Each report is a round trip through the driver's loop, and short trials end a hundred epochs a second.
_REPORT_SECONDS = 1.0
# Tune handles one report in a turn of its loop, so the jobs of a large sweep share this many reports a second.
_REPORTS_A_SECOND = 20


@contextmanager
def reporting_to_tune(mailbox: Any, job: int, jobs: int) -> Iterator[None]:
    """Report the latest value of each measure while the job runs, and once more at its end.

    The measures come from the mailbox, so that those of Train workers arrive as well. A thread reports them, because
    `tune.report` waits for the driver, and training must not. The sweep has about so many `jobs`.
    """
    has_ended = threading.Event()

    def report() -> None:
        is_last_round = False
        while not is_last_round:
            is_last_round = has_ended.wait(max(_REPORT_SECONDS, jobs / _REPORTS_A_SECOND))
            for measures in ray.get(mailbox.take_latest.remote(job)):
                tune.report(measures)

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        yield
    finally:
        has_ended.set()
        reporter.join()
