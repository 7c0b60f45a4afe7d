"""Where runs are kept: in memory, in a SQLite file or on a Postgres server."""

from .memory import Memory
from .postgres import Postgres
from .sqlite import SQLite

__all__ = ["Memory", "Postgres", "SQLite"]
