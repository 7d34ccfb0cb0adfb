"""`earl-ray evaluate`."""

from contextlib import ExitStack
from pathlib import Path

from earl_ray.console.options import only_label_column
from earl_ray.model.model import Model
from earl_ray.serving.evaluate import compare, score


def main(model: str, source: str, against: str | None, assignments: list[str]) -> int:
    """Print an export's accuracy on labelled data. The status is 1 if it is significantly worse than another's."""
    label_column = only_label_column(assignments)
    folders = [model] if against is None else [model, against]
    results = []
    with ExitStack() as stack:
        models = [stack.enter_context(Model.opened(Path(each).expanduser(), note=print)) for each in folders]
        # Both are scored against the same labels.
        label_column = label_column or models[0].settings.label_column or "label"
        for role, folder, opened in zip(("New", "Old"), folders, models, strict=False):
            if against is not None:
                print(f"{role} model: {folder}")
            opened.caches_features = True
            results.append(score(opened, source, label_column, print))
    if against is None:
        return 0
    comparison = compare(results[0], results[1], print)
    print(comparison.in_words())
    return int(comparison.is_worse)
