"""Where runs are kept: in memory, in a SQLite file or on a Postgres server."""

from typing import TYPE_CHECKING

from ..core.data.lazy_names import lazy_names
from .memory import Memory

if TYPE_CHECKING:
    from .postgres import Postgres
    from .sqlite import SQLite
else:
    __getattr__, __dir__ = lazy_names(__name__, Postgres=".postgres", SQLite=".sqlite")

__all__ = ["Memory", "Postgres", "SQLite"]
