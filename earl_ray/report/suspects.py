"""The most suspect training samples of the trials that have an audit."""

import io
import math
from collections.abc import Iterator

from matplotlib.figure import Figure
from PIL import Image

from earl_ray.report.canvas import PAGE_WIDTH, SMALLEST_FONT_SIZE, plain
from earl_ray.report.parts import Plot, Table
from earl_ray.results.load import Results
from earl_ray.store.model_files import SUSPECTS
from earl_ray.store.schema import Row
from earl_ray.store.tables import from_parquet

# Each audit fills about a screen.
_MOST_TRIALS = 3
_IMAGES_ACROSS = 8
# In inches, for an image and the three lines above it.
_IMAGE_HEIGHT = 1.25
_LONGEST_NAME = 16


def suspects(results: Results) -> Iterator[str | Table | Plot]:
    """For the first few audited trials, a gallery of images or a table of other samples."""
    rows = {row["trial_id"]: row for row in results.rows}
    audited = [(store, each) for store in results.stores for each in store.with_kept_files() if each in rows]
    for store, trial_id in list({each: (store, each) for store, each in audited}.values())[:_MOST_TRIALS]:
        if content := store.kept(trial_id, SUSPECTS):
            table, row = from_parquet(content), rows[trial_id]
            rate = float(table.schema.metadata[b"estimated_noise_rate"])
            name, title = f"suspects_{trial_id}", f"Trial {trial_id}: {row['method']}, seed {row['seed']}"
            note = f"These are training samples. A lower bound on the noise rate is {rate:.3f}."
            key = "id" if "id" in table.column_names else "sample_id"
            if "png" in table.column_names:
                caption = f"Each image's {key}, given label, and suggested label. {note}"
                yield Plot(name, title, _gallery(table.to_pylist(), key), caption)
            else:
                columns = (key, "label", "suggested_label", "text")
                lines = [[str(sample[column]) for column in columns] for sample in table.to_pylist()]
                yield Table(name, title, (key, "label", "suggested", "sample"), lines, note)
    if len(audited) > _MOST_TRIALS:
        yield f"Shows {_MOST_TRIALS} of {len(audited):,} audits; --only chooses others."


def _gallery(samples: list[Row], key: str) -> Figure:
    lines = math.ceil(len(samples) / _IMAGES_ACROSS)
    figure = Figure(figsize=(PAGE_WIDTH, _IMAGE_HEIGHT * lines), layout="constrained")
    for place, sample in enumerate(samples, 1):
        panel = figure.add_subplot(lines, _IMAGES_ACROSS, place)
        panel.imshow(Image.open(io.BytesIO(sample["png"]), formats=["PNG"]).convert("RGB"))
        names = [plain(str(sample[column]), _LONGEST_NAME) for column in (key, "label", "suggested_label")]
        panel.set_title("{}\n{}\n\N{RIGHTWARDS ARROW} {}".format(*names), fontsize=SMALLEST_FONT_SIZE)
        panel.axis("off")
    return figure
