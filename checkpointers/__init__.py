"""Where runs are kept: in memory, in a SQLite file or on a Postgres server, with keys or without."""

from typing import TYPE_CHECKING

from ..core.data.lazy_names import lazy_names
from .memory import Memory

if TYPE_CHECKING:
    from .postgres import Postgres
    from .sealed.errors import Tampered, WrongKey
    from .sealed.keys import Key, KeyService
    from .sealed.store import Sealed
    from .sqlite import SQLite
else:
    __getattr__, __dir__ = lazy_names(
        __name__,
        Postgres=".postgres",
        SQLite=".sqlite",
        Sealed=".sealed.store",
        Key=".sealed.keys",
        KeyService=".sealed.keys",
        Tampered=".sealed.errors",
        WrongKey=".sealed.errors",
    )

__all__ = ["Key", "KeyService", "Memory", "Postgres", "SQLite", "Sealed", "Tampered", "WrongKey"]
