"""Counts and lists in messages."""

# A message names this many things, and counts the rest.
_MOST_LISTED = 12


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in "1 trial" and "1,200 trials"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: list[str], longest: int = 40) -> str:
    """The first few names, each cut to a length, for a message."""
    shown = ", ".join(name[:longest] for name in names[:_MOST_LISTED])
    return shown + (f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else "")
