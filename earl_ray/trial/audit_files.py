"""An audit as the files that a store keeps: the whole ranking, and its first samples for the report to show."""

import io

import numpy as np
import pandas as pd
import pyarrow as pa
from PIL import Image

from earl_ray.datasets.own.describing import describe
from earl_ray.samples.dataset import Dataset, take
from earl_ray.store.model_files import AUDIT, SUSPECTS
from earl_ray.store.tables import to_parquet
from earl_ray.trust.auditor import Audit
from earl_ray.trust.calibration import Calibration
from earl_ray.trust.suspects import likeliest_wrong_first, ranked_labels, with_users_ids

# As much as one figure or table of a report has room for.
_SUSPECTS_SHOWN = 24
_THUMBNAIL_SIDE = 96
_LONGEST_TEXT = 300


def held_out_audit(dataset: Dataset, logits: np.ndarray, calibration: Calibration | None) -> pd.DataFrame:
    """The labels that were held out of a user's data to test on, as the final model's logits judge them."""
    names = np.array([*dataset.facts.class_names, *dataset.other_names], object)
    return ranked_labels(logits, names[dataset.held_out_labels].tolist(), dataset.facts.class_names, calibration)[0]


def audit_files(audit: Audit, labels: np.ndarray, dataset: Dataset, held_out: pd.DataFrame | None) -> dict[str, bytes]:
    """By file name. Samples and classes are named as the user's data names them."""
    ranking = audit.as_table(labels, dataset.facts.class_names)
    if held_out is not None:
        after_training = held_out.assign(sample_id=len(dataset.train.labels) + held_out["sample_id"])
        ranking = likeliest_wrong_first(pd.concat([ranking, after_training]))
        ranking["score"] = ranking.index[::-1] / len(ranking)

    # Among the training samples followed by the test samples.
    positions = ranking["sample_id"].to_numpy()
    table = pa.Table.from_pandas(with_users_ids(ranking, dataset.train, dataset.test))
    table = table.replace_schema_metadata({"estimated_noise_rate": repr(audit.noise_rate)})
    shown = pa.array([_shown(dataset, position) for position in positions[:_SUSPECTS_SHOWN].tolist()])
    suspects = table[:_SUSPECTS_SHOWN].append_column("png" if dataset.facts.kind == "images" else "text", shown)
    return {SUSPECTS: to_parquet(suspects), AUDIT: to_parquet(table)}


def _shown(dataset: Dataset, position: int) -> bytes | str:
    """A training sample or, past the last of those, a test sample: as a small PNG, or as text."""
    trained = len(dataset.train.labels)
    split, row = (dataset.train, position) if position < trained else (dataset.test, position - trained)
    if dataset.facts.kind == "images":
        return _thumbnail(np.asarray(take(split.inputs, np.array([row])))[0], dataset.facts.brightest)
    return (describe(dataset, split, np.array([row])) or [""])[0][:_LONGEST_TEXT]


def _thumbnail(pixels: np.ndarray, brightest: int) -> bytes:
    is_grey = pixels.shape[2] == 1
    image = Image.fromarray((pixels * (255 // brightest)).squeeze(2) if is_grey else pixels)
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    content = io.BytesIO()
    image.save(content, "PNG")
    return content.getvalue()
