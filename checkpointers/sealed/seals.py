"""The seals of a store: what each subject's rows must be, and which subjects there are."""

import hmac
import json
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from pydantic_core import to_json

from .._sql import Execute
from .errors import Tampered, tampered
from .secrets import Secrets, is_signed

FIRST, END = "", "~"  # every subject's name lies between these. The first seal is that of the store's keys.
_SIGNED_TOGETHER = 8
_REMEMBERED, _REMEMBERED_CHARACTERS = 1024, 2048
_AT_OR_BEFORE = "SELECT body, tag FROM interlock_seals WHERE name <= :name ORDER BY name DESC LIMIT 1"
_ADD = "INSERT INTO interlock_seals VALUES (:name, :body, :tag, :proof)"
_REPLACE = "UPDATE interlock_seals SET body = :body, tag = :tag, proof = :proof WHERE name = :name"
EVERY_SEAL = "SELECT name, body, tag, proof FROM interlock_seals ORDER BY name"


@dataclass
class Seal:
    """A subject has *chained* rows, which are entries or claims, and *loose* ones, which come and go."""

    name: str
    next: str = ""  # the name of the next seal; empty until this one is stored
    version: int = 0  # how often the subject has changed
    length: int = 0  # the position of the next chained row
    link: str = ""  # a chain of what those rows say, which a rotation or the blanking of a note leaves as it is
    stored: str = ""  # a chain of those rows as they are stored
    header: str = ""  # the digest of a run's header
    words: str = ""  # the digest of the terms by which a run is found
    loose: Sequence[str] = ()  # the digests of letters, memos or a definition, oldest first
    cancel: str = ""  # the digest of a run's cancel mark
    erasures: int = 0  # how often its rows were erased
    erased: Sequence[object] = ()  # of the latest erasure: its time, its cause and how many rows


def hashed(text: str) -> str:
    return sha256(text.encode()).hexdigest()


def row_digest(row: Iterable[object]) -> str:
    """A digest of a row that is the same for the values given to either database and for those that it returns."""
    parts = [f"t{len(it)} {it}" if type(it) is str else _spelled(it) for it in row]
    return sha256("".join(parts).encode("utf-8", "surrogatepass")).hexdigest()


def _spelled(value: object) -> str:
    if isinstance(value, str):
        return f"t{len(value)} {str.__str__(value)}"
    if isinstance(value, bytes):
        return f"b{sha256(value).hexdigest()}"
    text = repr(float(value) + 0.0 if isinstance(value, (int, float)) else value)
    return f"n{len(text)} {text}"


def chained(chain: str, rows: Iterable[Iterable[object]]) -> str:
    for row in rows:
        chain = row_digest((chain, *row))
    return chain


class Seals:
    """The seals as one transaction sees them."""

    def __init__(self, execute: Execute, secrets: Secrets) -> None:
        self.execute, self.secrets, self.began = execute, secrets, time.monotonic()
        self._known: dict[str, Seal] = {}
        self._before: dict[str, Seal] = {}  # for each subject that has no seal, the one that it would follow

    def get(self, name: str) -> Seal:
        """The subject's seal, or an empty one if the seal before it proves that there is none."""
        if name not in self._known:
            rows = self.execute(_AT_OR_BEFORE, {"name": name})
            self.take(name, *(rows[0] if rows else (None, None)))
        return self._known[name]

    def take(self, name: str, body: object, tag: object) -> Seal:
        """As `get`, given the row at or before the name."""
        if (fields := self.secrets.checked.get((body, tag))) is None:
            if not is_tagged(self.secrets, body, tag):
                raise _no_seal(name)
            _remember(self.secrets, str(body), str(tag), fields := json.loads(str(body)))
        found = self._known.setdefault(fields[0], Seal(*fields))
        if found.name < name < found.next:
            self._known[name], self._before[name] = Seal(name), found
        elif found.name != name:
            raise _no_seal(name)
        return self._known[name]

    def every(self) -> list[Seal]:
        """All the seals, which are proved to be all."""
        found, name = [], FIRST
        for stored, body, tag, _ in self.execute(EVERY_SEAL, {}):
            if not (is_tagged(self.secrets, body, tag) and stored == name == (seal := Seal(*json.loads(body))).name):
                raise _no_seal(name)
            found.append(seal)
            name = seal.next
        if name != END:
            raise _no_seal(name)
        return found

    def save(self, *seals: Seal) -> None:
        """Store the seals whose subjects have changed. A transaction does this once."""
        if len(seals) == 1 and not self._before:  # as for most appends
            seals[0].version += 1
            self.execute(_REPLACE, _signed_together(self.secrets, seals)[0])
            return
        changed = {seal.name: seal for seal in seals}
        for name in sorted(changed, reverse=True):
            changed[name].version += 1
            if before := self._before.get(name):
                changed[name].next, before.next = before.next, name
                changed[before.name] = before
        # Stored seals go first and in order, so that two transactions conflict there and cannot deadlock.
        ordered = [changed[name] for name in sorted(changed, key=lambda name: (name in self._before, name))]
        for row in signed(self.secrets, ordered):
            self.execute(_ADD if row["name"] in self._before else _REPLACE, row)


def _no_seal(name: str) -> Tampered:
    return tampered(f"the seal of {name or 'its keys'}, or the one before it, is missing or forged")


def is_tagged(secrets: Secrets, body: object, tag: object) -> bool:
    return (
        isinstance(body, str) and isinstance(tag, str) and hmac.compare_digest(secrets.tag(body).encode(), tag.encode())
    )


def signed(secrets: Secrets, seals: Sequence[Seal]) -> Iterator[dict[str, str]]:
    """The seals' rows. A signature is most of an append's added cost, so several share one, over all their digests."""
    for start in range(0, len(seals), _SIGNED_TOGETHER):
        yield from _signed_together(secrets, seals[start : start + _SIGNED_TOGETHER])


def _signed_together(secrets: Secrets, seals: Sequence[Seal]) -> list[dict[str, str]]:
    rows, digests = [], []
    for seal in seals:
        body = to_json(fields := [*vars(seal).values()]).decode()
        _remember(secrets, body, tag := secrets.tag(body), fields)
        rows.append({"name": seal.name, "body": body, "tag": tag})
        digests.append(row_digest((seal.name, body, tag)))
    proof = f"{secrets.sign('seals', text := ' '.join(digests))} {text}"
    for row in rows:
        row["proof"] = proof
    return rows


def _remember(secrets: Secrets, body: str, tag: str, fields: list[Any]) -> None:
    """A seal is mostly read by the process that has just written or read it, which need not check it again."""
    if len(secrets.checked) >= _REMEMBERED:
        secrets.checked.clear()
    if len(body) <= _REMEMBERED_CHARACTERS:
        secrets.checked[body, tag] = fields


def replace_all(execute: Execute, secrets: Secrets, seals: Iterable[Seal]) -> None:
    """Make these the store's only seals."""
    ordered = sorted(seals, key=lambda seal: seal.name)
    for seal, following in zip(ordered, [*(each.name for each in ordered[1:]), END], strict=True):
        seal.next = following
    execute("DELETE FROM interlock_seals", {})
    for row in signed(secrets, ordered):
        execute(_ADD, row)


def publicly_checked(public_key: str, row: Sequence[object]) -> Seal | None:
    """The seal in a row of `EVERY_SEAL`, if the row is signed with this key."""
    name, body, tag, proof = row
    if not (isinstance(proof, str) and isinstance(body, str)):
        return None
    signature, _, digests = proof.partition(" ")
    if row_digest((name, body, tag)) in digests.split(" ") and is_signed(public_key, "seals", digests, signature):
        return Seal(*json.loads(body))
    return None
