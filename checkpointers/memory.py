"""Runs kept in this process."""

import heapq
import os
import threading
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import repeat
from operator import gt, itemgetter, lt
from weakref import WeakValueDictionary

from ..core.storage import Claim, ClaimConflict, Header, Hold, IndexedHeader, Letter, Memo, Query
from . import _forks, _rules, _sums
from ._words import best_first, terms, terms_of_query, terms_of_run


class Memory:
    """Keeps runs until the process ends. For tests and experiments: nothing survives a crash."""

    blocking = False

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holds: WeakValueDictionary[str, Hold] = WeakValueDictionary()
        self._entries: dict[str, list[str]] = {}
        self._headers: dict[str, Header] = {}
        self._terms: dict[str, list[str]] = {}  # of the runs that have any
        self._groups: defaultdict[tuple[str, object], set[str]] = defaultdict(set)
        self._deadlines: list[tuple[float, str]] = []  # each header's `due` and id, in order
        self._cancels: set[str] = set()
        self._letters: dict[str, dict[str, Letter]] = {}
        self._ledgers: dict[str, dict[int, Claim]] = {}
        self._totals: dict[str, dict[str, _sums.Sum]] = {}
        self._claimed: defaultdict[tuple[str, str], list[tuple[str, int]]] = defaultdict(list)
        self._definitions: dict[str, str] = {}
        self._memos: dict[str, dict[str, tuple[Memo, frozenset[str]]]] = {}
        _forks.watch(self)

    def close(self) -> None:
        """There is nothing to close; the runs stay."""

    def _forked(self) -> None:
        self._lock = threading.Lock()

    def acquire(self, run_id: str) -> Hold:
        with self._lock:
            if run_id in self._holds:
                raise _rules.busy(run_id)
            hold = Hold(run_id, os.urandom(12).hex(), run_id in self._cancels, run_id in self._letters)
            hold.has_format_1_claims = False
            self._holds[run_id] = hold
            return hold

    def release(self, hold: Hold) -> None:
        with self._lock:
            if self._holds.get(hold.run_id) is hold:
                del self._holds[hold.run_id]

    def append(
        self,
        hold: Hold,
        position: int,
        entry: str,
        header: Header | None = None,
        claims: Sequence[Claim] = (),
    ) -> None:
        with self._lock:
            if self._holds.get(hold.run_id) is not hold:
                raise _rules.lost(hold)
            length = len(self._entries.get(hold.run_id, ()))
            if position != length:
                raise _rules.misplaced(hold, position, length)
            if claims:
                self._claim(claims)
            self._entries.setdefault(hold.run_id, []).append(entry)
            if header is not None:
                self._unlist(hold.run_id)
                self._list(hold.run_id, header)

    def _claim(self, claims: Sequence[Claim]) -> None:
        if any(self._length(key) != length for key, length in _rules.lengths_read(claims).items()):
            raise ClaimConflict
        for claim in claims:
            if any(self._total(claim.key, name, since, claim.call) > room for name, since, room in _rules.rooms(claim)):
                raise ClaimConflict
        for claim in claims:
            if claim.is_total:
                _sums.take(self._totals.setdefault(claim.key, {}), claim)
            position = self._length(claim.key)
            row = claim if type(claim) is Claim and claim.position == position else _rules.as_row(claim, position)
            self._ledgers.setdefault(claim.key, {})[position] = row
            self._claimed["run", claim.run_id].append((claim.key, position))
            if claim.family is not None:
                self._claimed["family", claim.family].append((claim.key, position))

    def _length(self, key: str) -> int:
        return next(reversed(self._ledgers.get(key, {})), -1) + 1

    def _list(self, run_id: str, header: Header) -> None:
        if isinstance(header, IndexedHeader):
            self._terms[run_id] = terms_of_run(header)
            header = Header(**{name: value for name, value in vars(header).items() if name != "words"})
        self._headers[run_id] = header
        for group in _groups(header, self._terms.get(run_id, ())):
            self._groups[group].add(run_id)
        if header.due is not None:
            insort(self._deadlines, (header.due, run_id))

    def _unlist(self, run_id: str) -> Header | None:
        header = self._headers.pop(run_id, None)
        for group in _groups(header, self._terms.pop(run_id, ())) if header else ():
            self._groups[group].remove(run_id)
            if not self._groups[group]:
                del self._groups[group]
        if header and header.due is not None:
            del self._deadlines[bisect_left(self._deadlines, (header.due, run_id))]
        return header

    def read(self, run_id: str, start: int = 0) -> list[str]:
        with self._lock:
            return self._entries.get(run_id, [])[start:]

    def count(self, query: Query) -> int:
        return len(self.headers(query))

    def headers(self, query: Query) -> list[Header]:
        first, follows = (heapq.nlargest, lt) if query.order == "latest" else (heapq.nsmallest, gt)
        with self._lock:
            groups = [self._groups.get(group, set()) for group in _wanted(query)]
            if query.due_by is not None:
                due = self._deadlines[: bisect_right(self._deadlines, query.due_by, key=itemgetter(0))]
                groups.append({run_id for _, run_id in due})
            groups.sort(key=len)
            ids: Iterable[str]
            if query.with_mail:
                ids = (run for run in self._letters if run in self._headers and all(run in group for group in groups))
            else:
                ids = groups[0].intersection(*groups[1:]) if groups else self._headers
            found = (
                header
                for header in map(self._headers.__getitem__, ids)
                if not (query.unheld and header.id in self._holds)
                and (not query.asking or any(scope in header.asks for scope in query.asking))
                and (query.before is None or follows(query.place(header), query.before))
            )
            return first(query.limit, found, key=query.place)

    def request_cancel(self, run_id: str) -> None:
        with self._lock:
            self._cancels.add(run_id)
            if hold := self._holds.get(run_id):
                hold.cancelled = True

    def post(self, run_id: str, letter: Letter) -> None:
        with self._lock:
            self._letters.setdefault(run_id, {}).setdefault(letter.id, letter)
            if hold := self._holds.get(run_id):
                hold.has_mail = True

    def mailbox(self, run_id: str) -> list[Letter]:
        with self._lock:
            return list(self._letters.get(run_id, {}).values())

    def discard(self, run_id: str, letter_id: str) -> None:
        with self._lock:
            letters = self._letters.get(run_id, {})
            if letters.pop(letter_id, None) and not letters:
                del self._letters[run_id]
                if hold := self._holds.get(run_id):
                    hold.has_mail = False

    def ledger(self, key: str, start: int = 0, since: float = 0.0) -> tuple[int, list[Claim]]:
        with self._lock:
            if key not in self._ledgers:
                return 0, []
            rows, length = self._ledgers[key], self._length(key)
            return length, [rows[n] for n in range(start, length) if n in rows and rows[n].at >= since]

    def read_total(self, key: str, name: str, since: float = 0.0, without: str | None = None) -> Decimal:
        with self._lock:
            return self._total(key, name, since, without)

    def _total(self, key: str, name: str, since: float, without: str | None) -> Decimal:
        found = self._totals.get(key, {}).get(name)
        return found.read(since, without) if found else Decimal(0)

    def mailboxes(self) -> list[str]:
        with self._lock:
            return list(self._letters)

    def erase(self, hold: Hold) -> None:
        with self._lock:
            if self._holds.get(hold.run_id) is not hold:
                raise _rules.lost(hold)
            for key, position in self._claimed.pop(("run", hold.run_id), ()):
                claim = self._ledgers[key][position]
                self._ledgers[key][position] = _rules.erased(claim)
                if claim.family is not None and not claim.keep_note:
                    self._claimed["family", claim.family].remove((key, position))
        self.delete(hold)

    def delete(self, hold: Hold) -> None:
        with self._lock:
            if self._holds.get(hold.run_id) is not hold:
                raise _rules.lost(hold)
            self._entries.pop(hold.run_id, None)
            self._cancels.discard(hold.run_id)
            self._letters.pop(hold.run_id, None)
            hold.has_mail = False
            for key, position in self._claimed.pop(("run", hold.run_id), ()):
                claim = self._ledgers[key][position]
                if not claim.keep_note:
                    self._ledgers[key][position] = replace(claim, note="")
            header = self._unlist(hold.run_id)
            family = header.family if header else hold.run_id
            if ("family", family) not in self._groups:
                for key, position in self._claimed.pop(("family", family), ()):
                    claim = self._ledgers[key].pop(position)
                    if rows := self._claimed.get(("run", claim.run_id)):
                        rows.remove((key, position))
                    if not self._ledgers[key]:
                        del self._ledgers[key]
                        self._totals.pop(key, None)

    def define(self, digest: str, text: str) -> None:
        self._definitions.setdefault(digest, text)

    def definition(self, digest: str) -> str | None:
        return self._definitions.get(digest)

    def remember(self, owner: str, memo: Memo) -> None:
        words = frozenset(terms(owner, memo.text))
        with self._lock:
            self._memos.setdefault(owner, {})[memo.id] = memo, words

    def recall(self, owner: str, words: str | None = None, limit: int | None = None) -> list[Memo]:
        with self._lock:
            memos = list(self._memos.get(owner, {}).values())
        if words is None:
            return sorted((memo for memo, _ in memos), key=lambda memo: (memo.at, memo.id), reverse=True)[:limit]
        return best_first(terms(owner, words), memos)[:limit]

    def forget(self, owner: str, memo_id: str | None = None) -> int:
        with self._lock:
            if memo_id is None:
                return len(self._memos.pop(owner, {}))
            return int(self._memos.get(owner, {}).pop(memo_id, None) is not None)


def _groups(header: Header, terms: Iterable[str]) -> list[tuple[str, object]]:
    return [
        ("agent", header.agent),
        ("status", header.status),
        ("principal", header.principal),
        ("family", header.family),
        ("tenant", header.tenant),
        ("waiting", header.waiting),
        *zip(repeat("term"), terms),
    ]


def _wanted(query: Query) -> Iterator[tuple[str, object]]:
    for field in ("agent", "status", "principal", "family"):
        if (value := getattr(query, field)) is not None:
            yield field, value
    if query.tenants is not None:
        yield "tenant", query.tenants[0]
    if query.waiting:
        yield "waiting", True
    yield from zip(repeat("term"), terms_of_query(query))
