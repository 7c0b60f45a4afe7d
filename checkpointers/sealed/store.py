"""The checkpointer that signs and encrypts."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from operator import methodcaller
from typing import NamedTuple, TypeVar

from ...core.errors import DefinitionError, log
from ...core.storage import Claim, ClaimConflict, Header, Hold, Letter, Memo, Query
from .. import _rules, _sql
from .._words import best_first, terms, terms_of_query, terms_of_run
from . import keying, rows, schema, tables
from .deleting import delete_run, note_erasure
from .errors import Tampered, tampered
from .exporting import Record, signed_lines
from .keys import KeyService, check_key
from .ledgers import Ledger, Ledgers, NotInMemory
from .rows import LINK, Row
from .schema import Database
from .seals import Seal, Seals, row_digest
from .secrets import Secrets

T = TypeVar("T")

_FLAGS = f"SELECT {_sql.CANCELLED}, {_sql.HAS_MAIL}"
_BEFORE_APPEND = f"""{_FLAGS}, body, tag
    FROM (SELECT 1 FROM interlock_holds WHERE run_id = :run_id AND token = :token {{lock}}) held
    LEFT JOIN interlock_seals ON name = :name"""
_DISCARD = "DELETE FROM interlock_mailbox WHERE run_id = :run_id AND cancel = FALSE AND id = :id RETURNING *"
_FORGET_ONE = "DELETE FROM interlock_memos WHERE owner = :owner AND id = :id RETURNING *"
_FORGET_ALL = "DELETE FROM interlock_memos WHERE owner = :owner RETURNING *"


class _Added(NamedTuple):
    claim: Claim
    row: Row
    before: str  # the chain of its ledger's earlier rows
    seal: Seal


class Sealed:
    """Signs and encrypts all that a `SQLite` or `Postgres` store holds, and raises `Tampered` for what was changed.

    `key` is a `Key`, or the application's own `KeyService`. An empty store is given keys on first use.
    """

    blocking = True

    def __init__(self, store: Database, key: KeyService) -> None:
        if not isinstance(store, _sql.SQLStore):
            raise DefinitionError(f"Sealed takes a SQLite or a Postgres store, not a {type(store).__name__}.")
        check_key(key)
        store._expect_keys()
        self.database, self.key = store, key
        self._opened: tuple[Secrets, Row] | None = None
        self._ledgers = Ledgers()

    def __repr__(self) -> str:
        return f"Sealed({self.database!r})"

    def close(self) -> None:
        """Close the store and drop its secrets. It is opened again if it is needed."""
        self.database.close()
        self._opened, self._ledgers = None, Ledgers()

    @property
    def public_key(self) -> str:
        """What an auditor checks the store with. It is no secret, and it changes with each rotation."""
        self._was_rotated(self._secrets())
        return self._secrets().public_keys[0]

    def give_keys(self) -> bool:
        """Sign and encrypt all that a plain store holds, taking it as true. Returns False if it has keys already."""
        is_new = keying.give(self.database, self.key)
        self._secrets()
        schema.drop_old_copies(self.database)
        return is_new

    def rotate(self, key: KeyService) -> None:
        """Encrypt and sign everything again with new secrets, which only `key` opens."""
        check_key(key)
        self._opened = None
        keying.rotate(self.database, self._secrets(), key)
        self.key, self._opened = key, None
        schema.drop_old_copies(self.database)

    def _secrets(self) -> Secrets:
        opened = self._opened = self._opened or keying.open_store(self.database, self.key)
        return opened[0]

    def transact(self, work: Callable[[Seals], T], *, writes: bool = False) -> T:
        """Do some work on one view of the store. It may be begun again, and is committed once."""
        secrets = self._secrets()
        try:
            return self.database._transaction(lambda execute: work(Seals(execute, secrets)), writes=writes)
        except Tampered:
            if not self._was_rotated(secrets):
                raise
        return self.transact(work, writes=writes)

    def _was_rotated(self, secrets: Secrets) -> bool:
        """Whether the store has newer secrets than these, which this worker then takes up."""
        row = self.database._transaction(lambda execute: keying.keys_row(self.database, execute), writes=False)
        if row is not None and not (self._opened and self._opened[1] == row):
            opened = keying.open_store(self.database, self.key)
            if secrets.public_keys[0] not in opened[0].public_keys:
                raise tampered("its keys are now another store's, or ones from before a rotation")
            self._opened = opened
        return self._secrets().public_keys[0] != secrets.public_keys[0]

    def acquire(self, run_id: str) -> Hold:
        had_format_1 = self._secrets().had_format_1
        hold = self.database.acquire(run_id)
        hold.has_format_1_claims = had_format_1
        return hold

    def release(self, hold: Hold) -> None:
        self.database.release(hold)

    def append(
        self,
        hold: Hold,
        position: int,
        entry: str,
        header: Header | None = None,
        claims: Sequence[Claim] = (),
    ) -> None:
        run_id, name, content = hold.run_id, rows.run_name(hold.run_id), rows.salted(entry)
        believed_cancelled, link = hold.cancelled, None

        def work(seals: Seals) -> tuple[bool, bool, list[_Added]]:
            nonlocal link
            execute, secrets = seals.execute, seals.secrets
            if not (held := execute(_BEFORE_APPEND, {"run_id": run_id, "token": hold.token, "name": name})):
                raise _rules.lost(hold)
            cancelled, has_mail, body, tag = held[0]
            seal = seals.get(name) if body is None else seals.take(name, body, tag)
            tables.check_flags(seal, run_id, cancelled := bool(cancelled), has_mail := bool(has_mail))
            if believed_cancelled:
                tables.check_flags(seal, run_id, True, has_mail)
            if seal.link == link:  # only the acknowledgement of the last try was lost
                return cancelled, has_mail, []
            if position != seal.length:
                raise _rules.misplaced(hold, position, seal.length)
            added = self._claim(seals, claims) if claims else []
            link = rows.next_link(seal.link, content)
            row = rows.entry_row(secrets, name, run_id, position, link, content)
            tables.extend(seal, row, position, row[2])
            if stored := header and vars(rows.stored_header(secrets, header)):
                seal.header = row_digest(stored.values())
            if header and ((words := terms_of_run(header)) or seal.words):
                seal.words = tables.set_words(execute, run_id, rows.stored_terms(secrets, words))
            seals.save(seal, *[each.seal for each in added])
            tables.add_entry(execute, row)
            for each in added:
                tables.add_claim(execute, each.row)
            if stored:
                execute(_sql.SET_HEADER, stored)
            return cancelled, has_mail, added

        cancelled, has_mail, added = self.transact(work, writes=True)
        self.database._keeper.update(hold, cancelled, has_mail)
        for claim, row, before, seal in added:
            if claim.is_total and seal.length == row[8] + 1:
                self._ledgers.stored(_rules.as_row(claim, row[8]), before, seal)

    def _claim(self, seals: Seals, claims: Sequence[Claim]) -> list[_Added]:
        """Check the claims, and bring their ledgers' seals up to date with the rows to store."""
        ledgers = {claim.key: seals.get(rows.ledger_name(seals.secrets, claim.key)) for claim in claims}
        if any(ledgers[key].length != length for key, length in _rules.lengths_read(claims).items()):
            raise ClaimConflict
        for claim in claims:
            for name, since, room in _rules.rooms(claim):
                if self._ledgers.get(seals, claim.key, methodcaller("total", name, since, claim.call)) > room:
                    raise ClaimConflict
        added = []
        for claim in claims:
            seal = ledgers[claim.key]
            row = rows.claim_row(seals.secrets, seal.name, seal.length, rows.claim_link(seal.link), claim)
            added.append(_Added(claim, row, seal.stored, seal))
            tables.extend(seal, row, seal.length, row[4])
        return added

    def read(self, run_id: str, start: int = 0) -> list[str]:
        def work(seals: Seals) -> list[str]:
            execute, seal = seals.execute, seals.get(rows.run_name(run_id))
            tables.header(execute, seal, run_id)
            tables.check_flags(seal, run_id, *map(bool, execute(_FLAGS, {"run_id": run_id})[0]))
            if start <= 0:
                link, found = "", tables.entries(execute, seal, run_id)
            elif start >= seal.length:
                return []
            else:
                found = execute(tables.ENTRIES, {"id": run_id, "start": start - 1})
                link = str(found.pop(0)[2])[:LINK] if found else ""
            opened = list(rows.opened_entries(seals.secrets, seal.name, found, link))
            if len(opened) != seal.length - max(start, 0) or (opened and opened[-1][0] != seal.link):
                raise tampered(f"the journal of run {run_id} was cut short or added to")
            return [rows.unsalted(content)[1] for _, content in opened]

        return self.transact(work)

    def headers(self, query: Query) -> list[Header]:
        """A header that was changed is left out with a warning, so that one such run does not stop all the others."""
        secrets = self._secrets()
        blinded, wanted = _blinded(secrets, query)
        found: list[Header] = []
        while True:
            page = self.database._headers(blinded, wanted)
            for stored in page:
                try:
                    found.append(rows.opened_header(secrets, stored))
                except Tampered as error:
                    if self._was_rotated(secrets):
                        return self.headers(query)
                    log.warning("Run %r is left out of a listing. %s", stored.id, error)
            if len(page) < query.limit or len(found) >= query.limit:
                return found[: query.limit]
            blinded = replace(blinded, before=query.place(page[-1]))

    def count(self, query: Query) -> int:
        return self.database._count(*_blinded(self._secrets(), query))

    def signed_export(
        self, agent: str, status: str | None, record_of: Callable[[Header], Record | None]
    ) -> Iterator[str]:
        """What `Agent.export` yields for a store that has keys."""
        return signed_lines(self, agent, status, record_of)

    def request_cancel(self, run_id: str) -> None:
        def work(seals: Seals) -> None:
            if not (seal := seals.get(rows.run_name(run_id))).cancel:
                tables.add_cancel(seals.execute, seal, run_id, time.time())
                seals.save(seal)

        self.transact(work, writes=True)

    def post(self, run_id: str, letter: Letter) -> None:
        def work(seals: Seals) -> None:
            seal = seals.get(rows.run_name(run_id))
            if tables.add_letter(seals.execute, seal, run_id, rows.sealed_letter(seals.secrets, seal.name, letter)):
                seals.save(seal)

        self.transact(work, writes=True)

    def mailbox(self, run_id: str) -> list[Letter]:
        def work(seals: Seals) -> list[Letter]:
            seal = seals.get(rows.run_name(run_id))
            letters = tables.mailbox(seals.execute, seal, run_id)[: len(seal.loose)]
            return [rows.opened_letter(seals.secrets, seal.name, row) for row in letters]

        return self.transact(work)

    def mailboxes(self) -> list[str]:
        self._secrets()
        return self.database.mailboxes()

    def discard(self, run_id: str, letter_id: str) -> None:
        def work(seals: Seals) -> bool:
            seal = seals.get(rows.run_name(run_id))
            if removed := seals.execute(_DISCARD, {"run_id": run_id, "id": letter_id}):
                tables.remove_loose(seal, removed, f"a letter of run {run_id}")
                seals.save(seal)
            return bool(removed)

        if self.transact(work, writes=True):
            self.database._erase_copies(wait=0.02)

    def ledger(self, key: str, start: int = 0, since: float = 0.0) -> tuple[int, list[Claim]]:
        def ask(ledger: Ledger) -> tuple[int, list[Claim]]:
            return ledger.length, [it for it in ledger.claims if it.at >= since and (it.position or 0) >= start]

        return self._ask_ledger(key, ask)

    def read_total(self, key: str, name: str, since: float = 0.0, without: str | None = None) -> Decimal:
        return self._ask_ledger(key, lambda ledger: ledger.total(name, since, without))

    def _ask_ledger(self, key: str, ask: Callable[[Ledger], T]) -> T:
        """Most ledgers are empty or as this process last saw them, which one statement shows, with no transaction."""
        seals = Seals(lambda sql, values: self.database._execute(sql, values=values), self._secrets())
        with suppress(Tampered, NotInMemory):
            return self._ledgers.get(seals, key, ask, from_memory=True)
        return self.transact(lambda seals: self._ledgers.get(seals, key, ask))

    def delete(self, hold: Hold) -> None:
        self._delete(hold, erasing=False)

    def erase(self, hold: Hold) -> None:
        self._delete(hold, erasing=True)

    def _delete(self, hold: Hold, *, erasing: bool) -> None:
        self.transact(lambda seals: delete_run(seals, hold, erasing=erasing), writes=True)
        hold.cancelled = False
        self.database._keeper.update(hold, cancelled=False, has_mail=False)
        self.database._erase_copies()

    def define(self, digest: str, text: str) -> None:
        def work(seals: Seals) -> None:
            if not (seal := seals.get(rows.definition_name(digest))).loose:
                tables.add_definition(seals.execute, seal, digest, rows.sealed_definition(seals.secrets, digest, text))
                seals.save(seal)

        self.transact(work, writes=True)

    def definition(self, digest: str) -> str | None:
        def work(seals: Seals) -> str | None:
            row = tables.definition(seals.execute, seals.get(rows.definition_name(digest)), digest)
            return None if row is None else rows.opened_definition(seals.secrets, row)

        return self.transact(work)

    def remember(self, owner: str, memo: Memo) -> None:
        def work(seals: Seals) -> None:
            seal = seals.get(rows.memos_name(seals.secrets, owner))
            values = rows.memo_values(seals.secrets, seal.name, memo)
            tables.remove_loose(seal, seals.execute(_FORGET_ONE, values), "a memo")
            tables.add_memo(seals.execute, seal, values)
            seals.save(seal)

        self.transact(work, writes=True)

    def recall(self, owner: str, words: str | None = None, limit: int | None = None) -> list[Memo]:
        """No index of words is stored, so this decrypts all the owner's memos."""

        def work(seals: Seals) -> list[Memo]:
            found = tables.memos(seals.execute, seals.get(rows.memos_name(seals.secrets, owner)))
            return [rows.opened_memo(seals.secrets, row) for row in found]

        memos = self.transact(work)
        if words is None:
            return sorted(memos, key=lambda memo: (memo.at, memo.id), reverse=True)[:limit]
        return best_first(terms(owner, words), ((memo, terms(owner, memo.text)) for memo in memos))[:limit]

    def forget(self, owner: str, memo_id: str | None = None) -> int:
        def work(seals: Seals) -> int:
            seal = seals.get(rows.memos_name(seals.secrets, owner))
            values = {"owner": seal.name, "id": rows.stored_memo_id(seals.secrets, seal.name, memo_id or "")}
            if removed := seals.execute(_FORGET_ALL if memo_id is None else _FORGET_ONE, values):
                tables.remove_loose(seal, removed, "a memo")
                note_erasure(seal, "forgotten", len(removed))
                seals.save(seal)
            return len(removed)

        if count := self.transact(work, writes=True):
            self.database._erase_copies()
        return count


def _blinded(secrets: Secrets, query: Query) -> tuple[Query, list[str]]:
    """The query as the stored columns can answer it, and the stored terms for its words."""
    principal = None if query.principal is None else secrets.blind("principal", query.principal)
    tenants = query.tenants and (rows.stored_tenant(secrets, query.tenants[0]),)
    return replace(query, principal=principal, tenants=tenants), rows.stored_terms(secrets, terms_of_query(query))
