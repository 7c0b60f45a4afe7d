"""How the tables of a store that has keys differ from those of one that has none."""

from typing import TYPE_CHECKING, TypeAlias

from .._sql import Execute
from ..sqlite import SQLite
from .rows import LEDGER, LINK, MEMOS
from .secrets import MARK

if TYPE_CHECKING:
    from ..postgres import Postgres

Database: TypeAlias = "SQLite | Postgres"

# Each table of content has a column by which a sealed row is told from a plain one: where it starts, and with what.
CONTENT = {
    "interlock_entries": ("entry", LINK + 1, MARK),
    "interlock_runs": ("reason", 1, MARK),
    "interlock_claims": ("key", 1, LEDGER),
    "interlock_mailbox": ("text", 1, MARK),
    "interlock_memos": ("owner", 1, MEMOS),
    "interlock_definitions": ("text", 1, MARK),
}
SEALED = (*CONTENT, "interlock_words")  # the tables whose rows the seals describe
_REFUSAL = "this store now has keys, so give this worker its key"
_TABLES = (
    """CREATE TABLE interlock_seals (
        name {name} PRIMARY KEY, body TEXT NOT NULL, tag TEXT NOT NULL, proof TEXT NOT NULL)""",
    "CREATE TABLE interlock_keys (public_keys TEXT NOT NULL, wrapped TEXT NOT NULL)",
    # A store without these has keys, so no marker's removal makes it a plain one again.
    "DROP TABLE interlock_amounts",
    "DROP TABLE interlock_sums",
)
_SQLITE_SEARCH = (
    *(f"DROP TRIGGER interlock_{name}" for name in ("remembered", "replaced", "forgotten")),
    "DROP TABLE interlock_search",
)
_POSTGRES_RIGHTS = """DO $$ DECLARE entries oid = CAST('interlock_entries' AS regclass); statement text; BEGIN
    FOR statement IN
        SELECT concat('ALTER TABLE ', made, ' OWNER TO ', CAST(relowner AS regrole))
            FROM pg_class, unnest(ARRAY['interlock_seals', 'interlock_keys']) made WHERE oid = entries
        UNION ALL SELECT concat('GRANT ', privilege_type, ' ON interlock_seals, interlock_keys TO ',
            CASE grantee WHEN 0 THEN 'PUBLIC' ELSE CAST(CAST(grantee AS regrole) AS text) END)
            FROM pg_class, aclexplode(relacl) WHERE oid = entries
    LOOP EXECUTE statement; END LOOP; END $$"""
_PATIENT = ("SET LOCAL statement_timeout = 0", "SET LOCAL idle_in_transaction_session_timeout = 0")


def existing(database: Database, execute: Execute) -> set[str]:
    """The names of the store's tables and views."""
    if isinstance(database, SQLite):
        sql = "SELECT name FROM sqlite_master"
    else:
        sql = (
            "SELECT relname FROM pg_class JOIN pg_namespace it ON it.oid = relnamespace AND nspname = current_schema()"
        )
    return {name for (name,) in execute(sql, {})}


def take_time(database: Database, execute: Execute) -> None:
    """Let this transaction last as long as going through the whole store takes."""
    for statement in () if isinstance(database, SQLite) else _PATIENT:
        execute(statement, {})


def keep_others_out(database: Database, execute: Execute) -> None:
    """This must come first in its transaction, whose view of the store is then taken after the others' last commit."""
    take_time(database, execute)
    if not isinstance(database, SQLite):
        execute(f"LOCK interlock_holds, {', '.join(SEALED)}", {})


def convert(database: Database, execute: Execute) -> None:
    for statement in (*_TABLES, *(_SQLITE_SEARCH if isinstance(database, SQLite) else [_POSTGRES_RIGHTS])):
        execute(statement, {})


def refuse_plain_rows(database: Database, execute: Execute) -> None:
    """A worker that opened the store before it had keys would otherwise go on storing plain rows."""
    for table, (column, start, mark) in CONTENT.items():
        if isinstance(database, SQLite):
            sql = f"""CREATE TRIGGER {table}_sealed BEFORE INSERT ON {table}
                WHEN substr(new.{column}, {start}, {len(mark)}) <> '{mark}'
                BEGIN SELECT RAISE(ABORT, '{_REFUSAL}'); END"""
        else:
            sql = f"""ALTER TABLE {table} ADD CONSTRAINT "{_REFUSAL}"
                CHECK (substr({column}, {start}, {len(mark)}) = '{mark}')"""
        execute(sql, {})


def drop_old_copies(database: Database) -> None:
    """Rewrite the database's files, which still have the rows as they were."""
    if isinstance(database, SQLite):
        database._execute("VACUUM", values={})
        database._erase_copies()
    else:
        # The planner's statistics hold samples of the old values, so they are taken again, and their table rewritten.
        tables = ", ".join([*SEALED, "interlock_seals", "interlock_keys"])
        database._server.patiently(f"VACUUM (FULL, ANALYZE) {tables}", "VACUUM FULL pg_statistic")
