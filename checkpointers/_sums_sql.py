"""The tables and statements by which SQLite and Postgres keep the buckets that `_sums` describes."""

from ._sums import FAN_OUT, WIDTHS

TABLES = """
CREATE TABLE interlock_amounts (
    key {name} NOT NULL, call {name} NOT NULL, name {name} NOT NULL, at FLOAT NOT NULL, amount {decimal} NOT NULL,
    PRIMARY KEY (key, call, name)) {clustered};
CREATE INDEX interlock_amounts_by_time ON interlock_amounts (name, key, at);
CREATE TABLE interlock_sums (
    key {name} NOT NULL, name {name} NOT NULL, width INTEGER NOT NULL, bucket FLOAT NOT NULL,
    amount {decimal} NOT NULL, PRIMARY KEY (key, name, width, bucket)) {clustered};
"""


def _count(amount: str) -> str:
    widths = ", ".join(f"({width})" for width in WIDTHS)
    return f"""INSERT INTO interlock_sums AS sums
        SELECT key, name, column1, floor(at / column1), {amount} FROM interlock_amounts, (VALUES {widths}) widths
        WHERE key = :key AND call = :call
        ON CONFLICT (key, name, width, bucket) DO UPDATE SET amount = {{plus}}(sums.amount, excluded.amount)"""


# A claim takes its call's amounts out of the sums, and then either releases them, or sets them and counts them again.
UNCOUNT = _count("{negated}(amount)")
RELEASE = "DELETE FROM interlock_amounts WHERE key = :key AND call = :call"
SET_AMOUNT = """INSERT INTO interlock_amounts AS held VALUES (:key, :call, :name, :at, :amount)
    ON CONFLICT (key, call, name) DO UPDATE SET at = {greatest}(held.at, excluded.at), amount = excluded.amount"""
COUNT = _count("amount")


def _later_buckets(width: int) -> str:
    rest = f"AND bucket < (floor(:since / {width * FAN_OUT}) + 1) * {FAN_OUT}" if width != WIDTHS[-1] else ""
    return f"""SELECT amount FROM interlock_sums
        WHERE key = :key AND name = :name AND width = {width} AND bucket > floor(:since / {width}) {rest}"""


# OFFSET keeps a planner from looking for one call's amount among all those since a time.
TOTAL = f"""SELECT coalesce({{sum}}(amount), '0') FROM (
    SELECT amount FROM interlock_amounts WHERE key = :key AND name = :name AND at >= :since AND at < floor(:since) + 1
    UNION ALL {" UNION ALL ".join(map(_later_buckets, WIDTHS))}
    UNION ALL SELECT {{negated}}(amount) FROM (
        SELECT name, at, amount FROM interlock_amounts WHERE key = :key AND call = :call LIMIT {2**62} OFFSET 0) own
        WHERE name = :name AND at >= :since) parts"""
