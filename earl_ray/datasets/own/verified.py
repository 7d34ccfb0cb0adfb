"""Labels that a person has verified: a table of `sample_id` or `id`, and `verified_label`."""

from collections.abc import Iterable

import pandas as pd

from earl_ray.files.reading import list_location
from earl_ray.tables.reading import read_table

VERIFIED = "verified_label"
_KEYS = ("sample_id", "id")


def read_verified(location: str, samples: pd.DataFrame, class_names: Iterable[str]) -> pd.DataFrame:
    """The filled-in rows of such a table, indexed as the `samples` that they name are.

    `samples` has `sample_id`, and `id` if the data has any. The result has `verified_label`, and `label` if the file
    has that. A name that is plainly one of `class_names` is spelt as that is. Raises ValueError for a bad file.
    """
    directory, names = list_location(location)
    if len(names) != 1:
        raise ValueError("it must be one file")
    table = read_table(directory, names[0], [VERIFIED])
    keys = [key for key in _KEYS if key in table and key in samples]
    if VERIFIED not in table or not keys:
        raise ValueError(f"it needs the columns {VERIFIED} and {' or '.join(key for key in _KEYS if key in samples)}")
    table = table.only(table.texts(VERIFIED).to_numpy() != "")
    if not table.rows:
        raise ValueError(f"its column {VERIFIED} is empty. Enter the right class of each row that you checked")

    def spelt(column: str, known: Iterable[str]) -> pd.Series:
        return _respelt(table.texts(column).to_pandas(), pd.Series(list(known), dtype=str))

    named = samples[keys].astype(str)
    given = pd.DataFrame({key: spelt(key, named[key]) for key in keys})
    found = given.reset_index(names="row").merge(named.reset_index(names="sample"), how="left", on=keys)
    for is_faulty, fault in ((found["sample"].isna(), "no"), (found["row"].duplicated(), "more than one")):
        if is_faulty.any():
            row = found["row"][is_faulty].iloc[0]
            which = " and ".join(f"{key} {given[key][row]!r}" for key in keys)
            raise ValueError(f"{table.where(row)}: {fault} sample has {which}")

    classes = list(class_names)
    verified = pd.DataFrame({name: spelt(name, classes) for name in (VERIFIED, "label") if name in table})
    verified.index = pd.Index(found["sample"])
    verified = verified[~verified.reset_index()[["sample", VERIFIED]].duplicated().to_numpy()]
    if verified.index.has_duplicates:
        key = keys[0]
        twice = named[key][verified.index[verified.index.duplicated()][0]]
        raise ValueError(f"it gives {key} {twice!r} two different verified labels")
    return verified


def _respelt(words: pd.Series, known: pd.Series) -> pd.Series:
    """Undo what typing and spreadsheets do to a name, where only one known name can be meant."""
    if (is_exact := words.isin(known)).all():
        return words
    known = known.drop_duplicates()
    by_plain_form = pd.Series(known.to_numpy(), _plain(known))
    unambiguous = by_plain_form[~by_plain_form.index.duplicated(keep=False)]
    # An audit writes an apostrophe before a formula, also if that names a new class.
    unquoted: pd.Series = words.str.replace(r"^'([=+@-])", r"\1", regex=True)
    return words.where(is_exact, _plain(words).map(unambiguous).fillna(unquoted))


def _plain(words: pd.Series) -> pd.Series:
    """Without letter case, the apostrophe before a formula, or the zeros around a whole number."""
    return words.str.removeprefix("'").str.casefold().str.replace(r"^0*(\d+?)(\.0+)?$", r"\1", regex=True)
