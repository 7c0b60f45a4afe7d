"""Random changes to a store's tables, as someone with the database and without the key could make them."""

import logging
import random
import sqlite3
from collections import Counter
from contextlib import closing, contextmanager

from interlock import StorageError
from interlock.audit import audit
from interlock.checkpointers import Postgres, Sealed, SQLite
from support.bank import Bank
from support.company import company, fill, press


class Database:
    """Direct access to a SQLite file or a Postgres URL."""

    def __init__(self, place):
        self.place, self.is_postgres = place, "://" in str(place)

    def open(self):
        return Postgres(self.place) if self.is_postgres else SQLite(self.place)

    @contextmanager
    def connected(self):
        if self.is_postgres:
            import psycopg

            with psycopg.connect(self.place) as db:
                yield db
        else:
            with closing(sqlite3.connect(self.place)) as db, db:
                yield db

    def sql(self, statement):
        with self.connected() as db:
            cursor = db.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def read(self):
        """Every table's rows. SQLite's index of memos is left out, as triggers keep it."""
        names = (
            "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
            if self.is_postgres
            else "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'interlock_search%'"
        )
        with self.connected() as db:
            tables = sorted(name for (name,) in db.execute(names).fetchall())
            return {name: sorted(db.execute(f"SELECT * FROM {name}").fetchall(), key=repr) for name in tables}

    def write(self, tables):
        with self.connected() as db:
            for name, rows in tables.items():
                db.execute(f"DELETE FROM {name}")
                if rows:
                    marks = ", ".join(["%s" if self.is_postgres else "?"] * len(rows[0]))
                    db.cursor().executemany(f"INSERT INTO {name} VALUES ({marks})", rows)

    def drop_checks(self):
        """The checks that keep plain rows out are no obstacle to someone who owns the tables."""
        if self.is_postgres:
            found = """SELECT conrelid::regclass, conname FROM pg_constraint
                WHERE contype = 'c' AND connamespace = current_schema()::regnamespace"""
            for table, name in self.sql(found):
                self.sql(f'ALTER TABLE {table} DROP CONSTRAINT "{name}"')
        else:
            for (name,) in self.sql("SELECT name FROM sqlite_master WHERE name LIKE '%sealed'"):
                self.sql(f"DROP TRIGGER {name}")


def _edited(value, chance):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return chance.choice([value + 1, value - 1, 0])
    if not value:
        return b"1" if isinstance(value, bytes) else "1"
    place, new = chance.randrange(len(value)), chance.choice("0123456789abcdef")
    new = new.encode() if isinstance(value, bytes) else new
    return chance.choice([value[:place] + new + value[place + 1 :], value[:place], value + new])


def _with(row, column, value):
    return (*row[:column], value, *row[column + 1 :])


def _some_rows(tables, chance):
    return tables[chance.choice([name for name, rows in tables.items() if rows])]


def edit(tables, chance):
    rows = _some_rows(tables, chance)
    place, column = chance.randrange(len(rows)), chance.randrange(len(rows[0]))
    rows[place] = _with(rows[place], column, _edited(rows[place][column], chance))


def swap(tables, chance):
    rows = _some_rows(tables, chance)
    one, other, column = chance.randrange(len(rows)), chance.randrange(len(rows)), chance.randrange(len(rows[0]))
    rows[one], rows[other] = (
        _with(rows[one], column, rows[other][column]),
        _with(rows[other], column, rows[one][column]),
    )


def remove(tables, chance):
    rows = _some_rows(tables, chance)
    del rows[chance.randrange(len(rows))]


def copy(tables, chance):
    rows = _some_rows(tables, chance)
    row, column = chance.choice(rows), chance.randrange(min(3, len(rows[0])))
    rows.append(_with(row, column, chance.choice([chance.choice(rows)[column], _edited(row[column], chance)])))


def empty_a_table(tables, chance):
    _some_rows(tables, chance).clear()


def copy_an_approval(tables, chance):
    """Entries of the approved run, from its pause on, go to the end of a run that waits."""
    rows, target = tables["interlock_entries"], chance.choice(["waiting", "half-approved"])
    source = sorted(row for row in rows if row[0] == "approved")
    length, first = sum(row[0] == target for row in rows), chance.randrange(2, 4)
    rows += [(target, length + n, row[2]) for n, row in enumerate(source[first : first + chance.randint(1, 3)])]


def _remove_subject(tables, chance, subject):
    """Its rows go, and perhaps its seal too, so that it looks as if it had never been."""
    for name, rows in tables.items():
        if name != "interlock_seals" or chance.random() < 0.5:
            rows[:] = [row for row in rows if subject not in row[:2]]


def remove_a_ledger(tables, chance):
    """A write's key, a total, a denial or the holds."""
    _remove_subject(tables, chance, chance.choice(sorted({row[0] for row in tables["interlock_claims"]})))


def remove_a_run(tables, chance):
    _remove_subject(tables, chance, chance.choice(tables["interlock_runs"])[0])


CHANGES = [*[edit] * 5, *[swap, remove, copy, remove_a_ledger] * 2, empty_a_table, copy_an_approval, remove_a_run]


def trials(database, key, number, seed):
    """Make changes, one at a time. Counts them by kind, and those that were missed and that caused a write.

    With no key the store is plain, which shows what the same changes do without one.
    """
    chance, counts, missed = random.Random(seed), Counter(), []
    logging.disable(logging.WARNING)
    try:
        with closing(database.open()) as plain:

            def store():
                return Sealed(plain, key) if key else plain

            fill(company(Bank(), store()))
            public_key, whole = key and store().public_key, database.read()
            database.drop_checks()
            while counts["changes"] < number:
                change, tables = chance.choice(CHANGES), {name: list(rows) for name, rows in whole.items()}
                change(tables, chance)
                try:
                    database.write(tables)
                except Exception as error:
                    if type(error).__module__.partition(".")[0] not in ("sqlite3", "psycopg"):
                        raise
                    continue  # the database itself refused it
                if (now := database.read()) == whole:
                    continue
                counts.update(["changes", change.__name__, *(name for name in whole if now[name] != whole[name])])
                if key and _passes(plain, public_key):
                    missed.append((change.__name__, {name: set(now[name]) ^ set(whole[name]) for name in whole}))
                bank = Bank()
                try:
                    counts["refused by a worker"] += any(
                        isinstance(it, StorageError) for it in press(company(bank, store()))
                    )
                except Exception:
                    if key:
                        raise
                counts["caused a write"] += bool(bank.requests)
    finally:
        logging.disable(logging.NOTSET)
    return counts, missed


def _passes(store, public_key):
    try:
        return audit(store, public_key).ok
    except StorageError:
        return False
