"""Knowing a user's code again in a store from a release whose revisions counted comments too."""

from collections.abc import Sequence

from earl_ray.settings.identity import own_method_revision
from earl_ray.settings.usercode import UserCode
from earl_ray.store.requests import read_requests
from earl_ray.store.store import Store

# Where those releases stored the revision of a user's code.
_COLUMNS = {"method": "method_revision", "backbone": "weights_revision", "noise": "noise_fingerprint"}


def stored_revision(code: UserCode, base: str | None, stores: Sequence[Store]) -> str | None:
    """The former revision under which one of these stores has this code, if any. `base` is a method's base."""
    if code.setting not in _COLUMNS:
        return None
    in_rows = own_method_revision(code.text_digest, base) if base else code.text_digest
    for store in (each for each in stores if each.exists):
        if in_rows in store.table("trials")[_COLUMNS[code.setting]].unique().to_pylist():
            return code.text_digest
        # A sweep that knew it so has recorded that, and the comments may have changed since.
        for request in reversed(read_requests(store.files)):
            for asked in request.code:
                if asked.syntax_digest == code.syntax_digest != asked.revision:
                    return asked.revision
    return None
