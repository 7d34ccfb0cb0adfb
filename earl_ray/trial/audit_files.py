"""An audit as the files that a store keeps: the whole ranking, and its first samples for the report to show."""

import io

import numpy as np
import pyarrow as pa
from PIL import Image

from earl_ray.data.dataset import Dataset, take
from earl_ray.data.describing import describe
from earl_ray.models.audit import Audit
from earl_ray.results.card import AUDIT, SUSPECTS
from earl_ray.results.tables import to_parquet

# As much as one figure or table of a report has room for.
_SUSPECTS_SHOWN = 24
_THUMBNAIL_SIDE = 96
_LONGEST_TEXT = 300


def audit_files(audit: Audit, labels: np.ndarray, dataset: Dataset) -> dict[str, bytes]:
    """By file name. Samples and classes are named as the user's data names them."""
    train, names = dataset.train, np.array(dataset.facts.class_names, object)
    columns = {
        "sample_id": audit.ids if train.rows is None else train.rows[audit.ids],
        **({} if train.names is None else {"id": train.names.take(audit.ids)}),
        "label": names[labels[audit.ids]],
        "suggested_label": names[audit.suggestions],
        "score": audit.scores,
    }
    table = pa.table(columns, metadata={"estimated_noise_rate": repr(audit.noise_rate)})
    return {SUSPECTS: to_parquet(_suspects(table, audit.ids, dataset)), AUDIT: to_parquet(table)}


def _suspects(audit: pa.Table, ids: np.ndarray, dataset: Dataset) -> pa.Table:
    """The first rows of an audit, whose samples have these ids, with each as a small PNG or as text."""
    samples = take(dataset.train.inputs, ids[:_SUSPECTS_SHOWN])
    shown = audit[:_SUSPECTS_SHOWN]
    if dataset.facts.kind == "images":
        assert isinstance(samples, np.ndarray)
        thumbnails = [_thumbnail(pixels, dataset.facts.brightest) for pixels in samples]
        return shown.append_column("png", pa.array(thumbnails))
    texts = describe(dataset, dataset.train, ids[:_SUSPECTS_SHOWN]) or [""] * len(shown)
    return shown.append_column("text", pa.array([text[:_LONGEST_TEXT] for text in texts]))


def _thumbnail(pixels: np.ndarray, brightest: int) -> bytes:
    is_grey = pixels.shape[2] == 1
    image = Image.fromarray((pixels * (255 // brightest)).squeeze(2) if is_grey else pixels)
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    content = io.BytesIO()
    image.save(content, "PNG")
    return content.getvalue()
