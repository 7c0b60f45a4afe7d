"""Deleting a run from a store that has keys. Its seal stays, and says that the run was erased."""

import time
from dataclasses import replace

from ...core.storage import Hold
from .. import _rules
from . import rows, tables
from .rows import LINK
from .seals import Seal, Seals

_LOCK_HOLD = "SELECT 1 FROM interlock_holds WHERE run_id = :run_id AND token = :token {lock}"
# Two relatives deleted at once must not each leave the family's claims to the other.
_RELATIVES = "SELECT * FROM interlock_runs WHERE family = :family ORDER BY id {lock}"
_WITH_NOTES = "SELECT DISTINCT key FROM interlock_claims WHERE run_id = :name AND NOT keep_note"
_OF_RUN = "SELECT DISTINCT key FROM interlock_claims WHERE run_id = :name"
_OF_FAMILY = "SELECT DISTINCT key FROM interlock_claims WHERE family = :name"


def note_erasure(seal: Seal, cause: str, count: int) -> None:
    seal.erasures, seal.erased = seal.erasures + 1, [time.time(), cause, count]


def delete_run(seals: Seals, hold: Hold, *, erasing: bool) -> None:
    """With `erasing`, the claims that outlast the run no longer name it either."""
    execute, run_id = seals.execute, hold.run_id
    if not execute(_LOCK_HOLD, {"run_id": run_id, "token": hold.token}):
        raise _rules.lost(hold)
    seal = seals.get(rows.run_name(run_id))
    # Or a deletion would hide what someone had done to the run.
    header, _ = tables.run(execute, seal, run_id)
    family = header.family if header else run_id
    is_last = all(relative[0] == run_id for relative in execute(_RELATIVES, {"family": family}))
    names = execute(_OF_RUN if erasing else _WITH_NOTES, {"name": seal.name})
    names += execute(_OF_FAMILY, {"name": rows.run_name(family)}) if is_last else []
    ledgers = [seals.get(name) for name in sorted({str(name) for (name,) in names})]
    for ledger in ledgers:
        _take_out(seals, ledger, run_id, family if is_last else None, erasing)
    for table, column in ("entries", "run_id"), ("mailbox", "run_id"), ("words", "run_id"), ("runs", "id"):
        execute(f"DELETE FROM interlock_{table} WHERE {column} = :id", {"id": run_id})
    if seal.length:
        note_erasure(seal, "erased" if erasing else "deleted", seal.length)
    seal.length, seal.loose = 0, []
    seal.link = seal.stored = seal.header = seal.words = seal.cancel = ""
    seals.save(*([seal] if seal.version else []), *ledgers)


def _take_out(seals: Seals, ledger: Seal, run_id: str, ended_family: str | None, erasing: bool) -> None:
    before, after = tables.claims(seals.execute, ledger), []
    own, ended = rows.run_name(run_id), None if ended_family is None else rows.run_name(ended_family)
    for row in before:
        if row[2] == own:
            claim = rows.opened_claim(seals.secrets, "", row)
            claim = _rules.erased(claim) if erasing else claim if claim.keep_note else replace(claim, note="")
            row = rows.claim_row(seals.secrets, ledger.name, row[8], row[4][:LINK], claim)
        if ended is None or row[5] != ended:
            after.append(row)
    if len(after) < len(before):
        note_erasure(ledger, "deleted", len(before) - len(after))
    tables.replace_claims(seals.execute, ledger, before, after)
