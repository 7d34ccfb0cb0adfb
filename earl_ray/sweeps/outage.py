"""Telling a failure of the store from any other OSError in a sweep."""

from collections.abc import Iterator
from contextlib import contextmanager

from earl_ray.errors import SweepError
from earl_ray.locations import without_credentials
from earl_ray.store.store import Store


@contextmanager
def stopping_on_outage(store: Store) -> Iterator[None]:
    """Turn an OSError into a SweepError that names the store. Put only calls of the store inside."""
    try:
        yield
    except OSError as error:
        message = f"Stopped, because the store {store.address} kept failing: {error}"
        raise SweepError(without_credentials(message)) from None
