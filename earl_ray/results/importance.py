"""Which settings a study searched over, and how much each mattered to its validation score."""

import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from earl_ray.results.columns import FINGERPRINTS, PROVENANCE, axis_value, is_number, spans_a_decade
from earl_ray.results.studies import Study
from earl_ray.store.schema import Row

# With fewer points, importances are noise, and two settings may rise together by chance.
FEWEST_POINTS = 8
# The best tenth of the points is compared with all of them. Optuna advises five points at least.
_TOP_SHARE = 0.1
_FEWEST_TOP_POINTS = 5
# The defaults of other settings follow from these.
_LEADING_CHOICES = ("method", "backbone", "consolidation")


def searched_settings(study: Study) -> list[str]:
    """What the study tuned, without the settings that only followed, as `amnesia` follows `method`."""
    points = _one_for_each_point(study)
    # alpha shows auto_alpha as one of its values.
    tuned = [name for name in study.tuned if name not in (*PROVENANCE, *FINGERPRINTS, "auto_alpha")]
    values = {name: [axis_value(row, name) for row in points] for name in tuned}
    searched: list[str] = []
    for name in sorted(tuned, key=lambda name: (name not in _LEADING_CHOICES, _is_numeric(values[name]))):
        if not any(_follows(values[name], values[leader]) for leader in searched):
            searched.append(name)
    return searched


def importances(study: Study) -> dict[str, float]:
    """Each searched setting's importance by Optuna's PED-ANOVA. They sum to 1.

    It is empty for a study of one setting, or of too few points.
    """
    points, names = _one_for_each_point(study), searched_settings(study)
    merits = [study.merit(row) for row in points]
    scored = sum(map(any, merits))
    if len(names) < 2 or len(points) < FEWEST_POINTS or scored < 2:
        return {}
    # Most reports have no study, and need not wait for this import.
    import optuna

    distributions = {name: _distribution([axis_value(row, name) for row in points]) for name in names}
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    replayed = optuna.create_study(direction="maximize")
    optuna.logging.set_verbosity(verbosity)
    # Only the order counts here, so a point's rank stands for its score.
    ranks = {merit: rank for rank, merit in enumerate(sorted(set(merits)))}
    for row, merit in zip(points, merits, strict=True):
        used = {name: value for name in names if (value := axis_value(row, name)) is not None}
        own = {name: distributions[name] for name in used}
        replayed.add_trial(optuna.trial.create_trial(params=used, distributions=own, value=ranks[merit]))

    wanted = max(_TOP_SHARE * len(points), _FEWEST_TOP_POINTS)
    # If the best reached down to the worst, ties would bring in every point.
    above_worst = len(merits) - merits.count(min(merits))
    top = min(wanted, len(points) / 2, above_worst or scored)
    with warnings.catch_warnings():
        # It warns where all points tie, and then gives equal importances, which is right.
        warnings.simplefilter("ignore")
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=top / len(points))
        return optuna.importance.get_param_importances(replayed, evaluator=evaluator)


def _one_for_each_point(study: Study) -> list[Row]:
    """A failure says nothing about its point."""
    return list({study.point(row): row for row in study.searched if row["status"] != "failed"}.values())


def _is_numeric(values: Sequence[Any]) -> bool:
    return all(is_number(value) for value in values if value is not None)


def _follows(values: Sequence[Any], leader: Sequence[Any]) -> bool:
    """Whether one setting's values are fixed by the leader's, on enough points that it is hardly by chance."""
    used = [(cause, value) for cause, value in zip(leader, values, strict=True) if value is not None]
    if len({value for _, value in used}) < 2:
        return True
    if len(set(used)) > len(dict(used)):
        return False
    if not _is_numeric(leader):
        return not _is_numeric(values) or len(used) >= 2 * len(dict(used))
    # A continuous leader never repeats, so only a value that rises with it is taken to follow it.
    if len(used) < FEWEST_POINTS or not _is_numeric(values) or None in dict(used):
        return False
    return all(low <= high for (_, low), (_, high) in pairwise(sorted(used)))


def _distribution(values: Sequence[Any]) -> Any:
    """Older stores do not keep a study's space, so the values that were tried stand for it."""
    from optuna.distributions import CategoricalDistribution, FloatDistribution

    used = [value for value in values if value is not None]
    if _is_numeric(used):
        return FloatDistribution(min(used), max(used), log=spans_a_decade(used))
    return CategoricalDistribution(list(dict.fromkeys(used)))
