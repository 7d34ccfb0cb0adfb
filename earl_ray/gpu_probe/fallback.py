"""When a trial's outcome on a GPU is doubted, so that it runs again plainly. Imports neither Ray nor torch."""

from earl_ray.store.schema import TrialResult


def reason_to_fall_back(result: TrialResult, *, had_graphs: bool, was_packed: bool = False) -> str | None:
    """Why the trial must run again without CUDA graphs and alone on its GPU, or None if its result stands.

    A failure counts only once it has happened without either. A diverged trial is never run again, so faulty graphs
    must not be able to cause that either.
    """
    has_diverged = result.row["status"] == "diverged"
    if not (result.failed and (had_graphs or was_packed)) and not (has_diverged and had_graphs):
        return None
    suspects = {"CUDA graphs": had_graphs, "other trials on its GPU": was_packed}
    without = " or ".join(name for name, was_used in suspects.items() if was_used)
    cause = result.row["error"].splitlines()[0].rstrip(".")
    return f"stopped ({cause}), and now runs without {without}"
