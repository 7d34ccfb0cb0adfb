"""Counts in messages."""


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in "1 trial" and "1,200 trials"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
