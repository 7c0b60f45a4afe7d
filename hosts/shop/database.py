"""The shop's own data. It knows nothing of agents."""

import secrets
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import Any

_TABLES = """
CREATE TABLE IF NOT EXISTS people (name TEXT PRIMARY KEY, role TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS sessions (token TEXT PRIMARY KEY, name TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, customer TEXT NOT NULL, item TEXT NOT NULL, cents INT NOT NULL);
CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_id TEXT NOT NULL, cents INT NOT NULL);
INSERT OR IGNORE INTO people VALUES ('ana', 'customer'), ('ben', 'customer'), ('lee', 'manager');
INSERT OR IGNORE INTO orders VALUES
    ('1041', 'ana', 'Milk jug', 1850), ('1042', 'ana', 'Espresso machine', 24900), ('1043', 'ben', 'Grinder', 8900);
"""
_REFUNDED = "(SELECT coalesce(sum(refunds.cents), 0) FROM refunds WHERE order_id = orders.id)"


class Database:
    """Opens a connection for each query, so any thread may use it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with closing(sqlite3.connect(path)) as connection:
            connection.executescript(_TABLES)

    def _query(self, sql: str, *values: object) -> list[Any]:
        with closing(sqlite3.connect(self._path, isolation_level=None)) as connection:
            return connection.execute(sql, values).fetchall()

    def sign_in(self, name: str) -> str | None:
        """A new session's token. This is an example: nobody has a password."""
        token = secrets.token_urlsafe(24)
        added = self._query("INSERT INTO sessions SELECT ?, name FROM people WHERE name = ? RETURNING 1", token, name)
        return token if added else None

    def person(self, token: str) -> tuple[str, str] | None:
        """The name and role of whoever holds a session."""
        found = self._query("SELECT name, role FROM sessions JOIN people USING (name) WHERE token = ?", token)
        return found[0] if found else None

    def orders(self, customer: str) -> dict[str, dict[str, Any]]:
        rows = self._query(f"SELECT id, item, cents, {_REFUNDED} FROM orders WHERE customer = ? ORDER BY id", customer)
        return {
            order_id: {"order_id": order_id, "item": item, "paid": _dollars(paid), "refunded": _dollars(refunded)}
            for order_id, item, paid, refunded in rows
        }

    def refund(self, key: str, order_id: str, amount: Decimal) -> bool:
        """Acts once for each key, and never pays back more than was paid. Gives whether the refund exists."""
        cents = int(amount * 100)
        sql = f"INSERT OR IGNORE INTO refunds SELECT ?, id, ? FROM orders WHERE id = ? AND cents - {_REFUNDED} >= ?"
        self._query(sql, key, cents, order_id, cents)
        return self.has_refund(key)

    def has_refund(self, key: str) -> bool:
        return bool(self._query("SELECT 1 FROM refunds WHERE key = ?", key))


def _dollars(cents: int) -> Decimal:
    return Decimal(cents).scaleb(-2)
