"""What the runtime asks of a checkpointer. Nothing here knows of the loop."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal, Protocol

from .data.decimals import summable
from .data.value_class import value_class
from .errors import StorageError


@dataclass(eq=False)
class Hold:
    """One worker's lock on one run.

    The checkpointer keeps it alive until it is released or garbage collected. It keeps `cancelled` and `has_mail`
    current: at `acquire`, at each `append`, and about five times a second in between. `release` refreshes
    `has_mail` once more.
    """

    run_id: str
    token: str
    cancelled: bool = False
    has_mail: bool = False  # whether the run has a letter
    clock_offset: float = 0.0  # seconds to add to this machine's time.time() to get the store's time
    has_format_1_claims: bool = True  # False only if the store never had format 1, which saves each keyed write reads


@value_class
class Header:
    """What can be known of a run without reading its journal."""

    id: str
    agent: str
    status: str
    reason: str
    principal: str
    tenant: str | None
    family: str  # the run that this one descends from, as a child or a fork, or its own id
    parent: str | None  # set for a sub-agent's run
    created: float
    updated: float
    waiting: bool = False  # for a person
    due: float | None = None  # when its first open approval expires, or its timer fires
    asks: str = "[]"  # the scopes that its open approvals are for, as a JSON list


@value_class
class IndexedHeader(Header):
    """The header of a waiting run, with the words by which it is found. Only a store that `Searches` is given one."""

    words: Sequence[str] = ()


Order = Literal["latest", "oldest", "due"]
_NEVER_DUE = 1e18


@value_class
class Query:
    """Which runs to list. Every condition given must hold."""

    agent: str | None = None
    status: str | None = None
    waiting: bool = False  # only runs that wait for a person
    tenants: tuple[str | None] | None = None  # (tenant,) to filter, since None is itself a tenant
    principal: str | None = None
    family: str | None = None
    unheld: bool = False  # only runs that no live worker holds
    asking: tuple[str, ...] = ()  # only runs whose `asks` contains one of these JSON strings
    due_by: float | None = None
    before: tuple[float, str] | None = None  # the page cursor: only runs that come after this `place`
    limit: int = 100
    with_mail: bool = False  # only runs that have a letter
    # Only a store that `Searches` is given these two.
    order: Order = "latest"  # the latest updated first, the earliest updated first, or the soonest due first
    words: tuple[str, ...] = ()  # only runs that have all of these; it needs `agent` and `tenants`

    def place(self, header: Header) -> tuple[float, str]:
        """What the runs are sorted by: falling in the order `latest`, and rising in the others."""
        if self.order != "due":
            return header.updated, header.id
        return _NEVER_DUE if header.due is None else header.due, header.id


@value_class
class Claim:
    """One row of a ledger: an append-only list, shared between runs, that a key names.

    Ledgers hold the identities of writes, people's refusals, and the amounts behind totals.
    """

    key: str
    call: str  # the call's idempotency key
    run_id: str
    at: float
    note: str  # JSON; the empty string once the run is deleted, unless `keep_note`
    family: str | None = None  # the row goes when this family's last run is deleted; None keeps it for good
    keep_note: bool = False
    released: bool = False  # this row withdraws the earlier row of the same call
    position: int | None = None  # the ledger's length as last read; None appends whatever it now is

    @property
    def is_total(self) -> bool:
        """Whether its ledger is a total. The key's second part, between colons, says so."""
        return self.key.partition(":")[2].startswith("total:")

    def amounts(self) -> dict[str, Decimal]:
        """What the call adds to each of the total's sums, by name. None of them is negative."""
        if self.released or not (self.note and self.is_total):
            return {}
        return {name: summable(Decimal(amount)) for name, amount in json.loads(self.note).items()}


@value_class
class Ceiling:
    """The most that one sum of a total may come to, counting the amounts with `at >= since`."""

    name: str
    since: float
    most: Decimal


@value_class
class CappedClaim(Claim):
    """A row of a total that is stored only if it keeps within its ceilings. Only a `KeepsSums` is given one."""

    ceilings: Sequence[Ceiling] = ()


class ClaimConflict(Exception):
    """A ledger grew after it was read, or a sum would pass its ceiling. Nothing of the append was stored."""


@value_class
class Memo:
    """A fact that outlasts its run."""

    id: str
    text: str
    at: float


@value_class
class Letter:
    """A message that waits in a run's mailbox for whoever holds the run, now or next."""

    id: str
    text: str  # JSON, which may be tens of megabytes
    at: float


class Checkpointer(Protocol):
    """Stores journals. Safe to share between threads; any failure is a `StorageError`.

    Entries, letters, notes and definitions are JSON, with any NUL or lone surrogate escaped.
    Ids, names and tenants are printable text.
    """

    @property
    def blocking(self) -> bool:
        """Whether calls wait on a disk or a network, and so must stay off an event loop."""

    def acquire(self, run_id: str) -> Hold:
        """Lock a run, known or not, or raise `RunBusy`. A dead worker's hold ends within 15 seconds."""

    def release(self, hold: Hold) -> None:
        """Unlock, and then refresh `hold.has_mail`. Never raises, and leaves no trace of a run with no entries.

        So if someone posts a letter and then gets `RunBusy`, the worker that held the run learns of the letter.
        """

    def append(
        self,
        hold: Hold,
        position: int,
        entry: str,
        header: Header | None = None,
        claims: Sequence[Claim] = (),
    ) -> None:
        """Durably store entry number `position`, the header if it changed, and the claims: all or none.

        Raises `HoldLost` if another worker has taken the run, and `ClaimConflict`.
        """

    def read(self, run_id: str, start: int = 0) -> list[str]:
        """The run's entries from number `start` on; none for an unknown run."""

    def headers(self, query: Query) -> list[Header]:
        """List runs, in time that does not grow with the number of runs that do not match."""

    def request_cancel(self, run_id: str) -> None:
        """Durably mark a run for cancelling, without its lock. The mark stays until the run is deleted.

        The mark is not a letter: `mailbox`, `Hold.has_mail` and `Query.with_mail` ignore it.
        """

    def post(self, run_id: str, letter: Letter) -> None:
        """Durably add a letter to the mailbox of a run, known or not, without its lock.

        If the mailbox has a letter of the same id, that one stays.
        """
        raise StorageError(f"{type(self).__name__} has no mailbox. Give it the methods post, mailbox and discard.")

    def mailbox(self, run_id: str) -> list[Letter]:
        """The run's letters, in the order of their arrival."""
        return []

    def discard(self, run_id: str, letter_id: str) -> None:
        """Durably erase a letter, if it is there."""

    def ledger(self, key: str, start: int = 0, since: float = 0.0) -> tuple[int, list[Claim]]:
        """A ledger's whole length, and in order its rows from number `start` on with `at >= since`."""

    def delete(self, hold: Hold) -> None:
        """Erase the held run: entries, header, letters, cancel mark and notes, as `Claim` describes."""

    def define(self, digest: str, text: str) -> None:
        """Durably keep an agent's definition, which many runs refer to. Storing it again does nothing."""

    def definition(self, digest: str) -> str | None:
        """The text that `define` kept."""

    def remember(self, owner: str, memo: Memo) -> None:
        """Keep a memo, replacing the owner's memo of the same id. Its text may be any string."""

    def recall(self, owner: str, words: str | None = None, limit: int | None = None) -> list[Memo]:
        """The owner's memos that share a word with `words` (plain text), best first; or all, newest first."""

    def forget(self, owner: str, memo_id: str | None = None) -> int:
        """Erase one of the owner's memos, or all of them, and return how many went."""


class Searches(Protocol):
    """A checkpointer whose `headers` also obeys `Query.words` and `Query.order`.

    A run has the words of its latest header, if that is an `IndexedHeader`. `headers` returns plain headers.
    """

    def count(self, query: Query) -> int:
        """How many headers the query would list, which is at most its `limit`."""


class Erases(Protocol):
    """A checkpointer from which all about a principal can be erased."""

    def erase(self, hold: Hold) -> None:
        """As `delete`, but first the run's claims lose their `run_id`, which becomes the empty string.

        Those without `keep_note` lose their `family` too, and so are kept for good: the run's id may be used again.
        """

    def mailboxes(self) -> list[str]:
        """The ids under which there are letters, whether or not they are those of runs."""


class KeepsSums(Protocol):
    """A checkpointer that also keeps each total's sums, so that no worker reads a total's ledger or waits its turn.

    `append` updates the sums with each claim that `is_total`, in the same transaction. A call has one amount in a sum:
    a later claim replaces it, and moves it to the later of the two times. A released claim takes the call's amounts
    out of all the total's sums. The sums go when the ledger's rows do.

    Before that, `append` raises `ClaimConflict` if, for any ceiling of a `CappedClaim`, the claim's amount plus
    `read_total(claim.key, ceiling.name, ceiling.since, claim.call)` is more than `ceiling.most`.
    """

    def read_total(self, key: str, name: str, since: float = 0.0, without: str | None = None) -> Decimal:
        """The exact sum of a total's amounts of this name with `at >= since`, leaving out the call `without`."""
