"""The cells of a table that tell a model nothing: categories that it does not know, and columns without a value."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import nn

from earl_ray.plurals import counted, listed
from earl_ray.samples.dataset import Samples, texts_of, values_of
from earl_ray.samples.formats import SampleFormat

# By the position of a stored value, the codes that have an indicator.
KnownCategories = Mapping[int, np.ndarray]
# Room for a column's name and its counts.
_LONGEST_ENTRY = 100


def known_categories(sample_format: SampleFormat, *networks: nn.Module) -> KnownCategories:
    """Those of the one module in these networks that reads categories. It has a method `category_codes`."""
    readers = (module for network in networks for module in network.modules() if hasattr(module, "category_codes"))
    if not sample_format.categorical or (reader := next(readers, None)) is None:
        return {}
    positions, codes = (each.cpu().numpy() for each in reader.category_codes())  # type: ignore[operator]
    return {position: codes[positions == position] for position in sample_format.categorical}


def remarks_on_rows(samples: Samples, sample_format: SampleFormat, known: KnownCategories) -> Iterator[str]:
    """Sentences on new rows that a model is given."""
    if unknown := _unknown_categories(samples, sample_format, known):
        yield f"Categories that the model has not learnt before: {unknown}."
    if len(samples) and (empty := _empty_columns(samples, sample_format)):
        yield f"Columns that are wholly empty in {counted(len(samples), 'row')}: {listed(empty)}."


def remarks_on_learnt_rows(samples: Samples, sample_format: SampleFormat, known: KnownCategories) -> Iterator[str]:
    """Sentences on rows that a model has just learnt."""
    if unknown := _unknown_categories(samples, sample_format, known):
        yield f"The model has no room for some categories, which count as unknown: {unknown}."


def _unknown_categories(samples: Samples, sample_format: SampleFormat, known: KnownCategories) -> str:
    if not known or (values := values_of(samples)) is None:
        return ""
    entries = []
    for position, codes in known.items():
        cells = values[:, position]
        if len(unknown := cells[~np.isnan(cells) & ~np.isin(cells, codes)]):
            name, distinct = sample_format.table.value_columns[position].name, len(np.unique(unknown))
            entries.append(f"{distinct:,} in {name} ({len(unknown):,} of {counted(len(cells), 'row')})")
    return listed(entries, _LONGEST_ENTRY)


def _empty_columns(samples: Samples, sample_format: SampleFormat) -> list[str]:
    schema, empty = sample_format.source_columns, []
    if isinstance(samples, pa.Table):
        names = [column.name for column in schema if column.kind == "text"]
        # The texts after the first are stored as one.
        for texts, name in zip(texts_of(samples).columns, (names[0], ", ".join(names[1:])), strict=False):
            if pc.all(pc.equal(pc.utf8_trim_whitespace(texts), "")).as_py():
                empty.append(name)
    if (values := values_of(samples)) is not None:
        # Only a column that is empty in the first row can be empty in all.
        suspects = np.flatnonzero(np.isnan(values[0]))
        empty += [schema.value_columns[each].name for each in suspects[np.isnan(values[:, suspects]).all(0)]]
    return list(dict.fromkeys(empty))
