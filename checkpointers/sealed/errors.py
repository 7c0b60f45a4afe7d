"""The errors of a store that has keys."""

from ...core.errors import DamagedJournal, StorageError

_CHANGED = "The store was changed without its key: "


class Tampered(DamagedJournal):
    """Something in the store is not as a holder of its key left it. Nothing that rests on it is done."""

    @property
    def finding(self) -> str:
        """What was changed, as a sentence."""
        what = str(self).removeprefix(_CHANGED)
        return what[:1].upper() + what[1:]


class WrongKey(StorageError):
    """The key does not open the store, or its service did not answer. Nothing was changed."""


def tampered(what: str) -> Tampered:
    return Tampered(f"{_CHANGED}{what}.")
