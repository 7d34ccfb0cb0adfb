"""Reading curves back from the trackers, with their own readers."""

import json
import os
from pathlib import Path

from ray import tune


def tensorboard_curves(folder):
    """For each run's name, each measure's values by step."""
    from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

    reader = EventMultiplexer(size_guidance={"scalars": 0}).AddRunsFromDirectory(str(folder)).Reload()
    curves = {}
    for run, tags in reader.Runs().items():
        events = {tag: reader.Scalars(run, tag) for tag in tags["scalars"]}
        curves[run] = {tag: [(event.step, event.value) for event in own] for tag, own in events.items()}
    return curves


class RecordResults(tune.Callback):
    """For RAY_TUNE_CALLBACKS. It adds what Tune is told to the file in TUNE_RESULTS, a JSON line for each report."""

    def on_trial_result(self, iteration, trials, trial, result, **info):
        measures = {name: value for name, value in result.items() if "/" in name and isinstance(value, float)}
        with Path(os.environ["TUNE_RESULTS"]).open("a") as file:
            print(
                json.dumps(
                    {"name": result.get("earl_ray_label"), "trial": result.get("earl_ray_trial_id"), **measures}
                ),
                file=file,
            )
