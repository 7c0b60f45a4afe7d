"""Turns a store of format 1 into one of format 2.

A store runs all of this in one transaction that also sets its format, while it keeps other writers out. So a crash
leaves format 1 whole, and a second worker waits and then finds format 2.
"""

from collections.abc import Callable, Mapping

from ._sql import MAILBOX, Rows

# Workers of the earlier release read the format only when they connect. They meet this text in place of what they
# used for cancels, which every acquire and append of theirs reads, and when they store a Temporal command.
OUTDATED = "this store now has format 2, so upgrade interlock on this worker"

COMMAND_OWNER = "temporal command "
_IS_COMMAND = f"substr(owner, 1, {len(COMMAND_OWNER)}) = '{COMMAND_OWNER}'"

_STEPS = (
    *MAILBOX.strip().split(";\n"),
    """INSERT INTO interlock_mailbox (run_id, cancel, id, at, text)
        SELECT run_id, TRUE, '', {now}, '' FROM interlock_cancels""",
    "DROP TABLE interlock_cancels",
    # A waiting Temporal command does not name its run, so its host looks for it under the empty run id.
    f"""INSERT INTO interlock_mailbox (run_id, cancel, id, at, text)
        SELECT '', FALSE, substr(owner, {len(COMMAND_OWNER) + 1}), at, {{memo_text}} FROM interlock_memos
        WHERE {_IS_COMMAND} ORDER BY number""",
    f"DELETE FROM interlock_memos WHERE {_IS_COMMAND}",
)


def migrate(execute: Callable[[str, Mapping[str, object]], Rows]) -> None:
    """Make the changes that are the same on SQLite and Postgres. `execute` runs one statement in the dialect."""
    for statement in _STEPS:
        execute(statement, {})
