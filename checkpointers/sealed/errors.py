"""The errors of a store that has keys."""

from ...core.errors import DamagedJournal, StorageError


class Tampered(DamagedJournal):
    """Something in the store is not as a holder of its key left it. Nothing that rests on it is done."""


class WrongKey(StorageError):
    """The key does not open the store, or its service did not answer. Nothing was changed."""


def tampered(what: str) -> Tampered:
    return Tampered(f"The store was changed without its key: {what}.")
