"""Where runs are kept: in memory, in a SQLite file or on a Postgres server."""

from .memory import Memory
from .sqlite import SQLite

__all__ = ["Memory", "SQLite"]
