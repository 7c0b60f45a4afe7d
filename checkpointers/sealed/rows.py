"""How each kind of row is stored under keys, and read back. What these functions leave unencrypted is all that is."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from hashlib import sha256
from typing import Any

from ...core.data.plain import dumps
from ...core.storage import Claim, Header, Letter, Memo
from .errors import Tampered, tampered
from .seals import hashed, row_digest
from .secrets import Secrets

Row = tuple[Any, ...]
RUN, LEDGER, MEMOS, DEFINITION = "run.", "ledger.", "memos.", "definition."  # how the names of subjects begin
LINK = 64  # a chained row's text is its link, of this many characters, and then its encrypted content
_SALT = 16


@lru_cache(1024, typed=True)
def run_name(run_id: object) -> str:
    """An auditor works this out with no key, and a run that is erased leaves only this."""
    return RUN + hashed(json.dumps(run_id, default=repr))[:32]


def definition_name(digest: object) -> str:
    return DEFINITION + hashed(json.dumps(digest, default=repr))[:32]


def ledger_name(secrets: Secrets, key: str) -> str:
    return LEDGER + secrets.blind("ledger", key)


def memos_name(secrets: Secrets, owner: str) -> str:
    return MEMOS + secrets.blind("memos", owner)


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def salted(text: str, salt: bytes | None = None) -> bytes:
    """The text behind a salt, without which its link could be used to test a guess of the text."""
    return (os.urandom(_SALT) if salt is None else salt) + _bytes(text)


def unsalted(content: bytes) -> tuple[bytes, str]:
    return content[:_SALT], _text(content[_SALT:])


def next_link(link: str, content: bytes) -> str:
    return sha256(link.encode() + b" " + content).hexdigest()


def entry_row(secrets: Secrets, name: str, run_id: str, position: int, link: str, content: bytes) -> Row:
    return run_id, position, link + secrets.encrypt(name, f"entry {position} of run {run_id}", content)


def opened_entries(secrets: Secrets, name: str, rows: Sequence[Row], link: str = "") -> Iterator[tuple[str, bytes]]:
    """The link and the salted content of each entry. `link` is that of the entry before the first."""
    for run_id, position, text in rows:
        place = f"entry {position} of run {run_id}"
        content = secrets.decrypt(name, place, str(text)[LINK:])
        if (link := next_link(link, content)) != text[:LINK]:
            raise tampered(f"{place} does not follow the entry before it")
        yield link, content


def stored_header(secrets: Secrets, header: Header, box: str | None = None) -> Header:
    """The columns that listings filter by. `reason` holds the rest of the header, encrypted."""
    hidden = header.reason, header.principal, header.tenant
    return Header(
        id=header.id,
        agent=header.agent,
        status=header.status,
        reason=box or secrets.encrypt(run_name(header.id), _place(header), dumps(hidden).encode()),
        principal=secrets.blind("principal", header.principal),
        tenant=stored_tenant(secrets, header.tenant),
        family=header.family,
        parent=header.parent,
        created=header.created,
        updated=header.updated,
        waiting=header.waiting,
        due=header.due,
        asks=header.asks,
    )


def stored_tenant(secrets: Secrets, tenant: str | None) -> str | None:
    return None if tenant is None else secrets.blind("tenant", tenant)


def opened_header(secrets: Secrets, stored: Header) -> Header:
    with suppress(Tampered):
        reason, principal, tenant = json.loads(secrets.decrypt(run_name(stored.id), _place(stored), stored.reason))
        header = replace(stored, reason=reason, principal=principal, tenant=tenant)
        if stored_header(secrets, header, stored.reason) == stored:
            return header
    raise tampered(f"the header of run {stored.id} was edited")


def _place(it: Header) -> str:
    """The readable columns, without which the encrypted one does not open."""
    return row_digest((it.agent, it.status, it.family, it.parent, it.created, it.updated, it.waiting, it.due, it.asks))


def stored_terms(secrets: Secrets, terms: Iterable[str]) -> list[str]:
    """A plain store's term is a digest, against which anyone could test a guess of its word."""
    return [secrets.blind_once("term", term) for term in terms]


def claim_row(secrets: Secrets, name: str, position: int, link: str, claim: Claim) -> Row:
    """The columns that say what a run's deletion touches hold names of runs' subjects."""
    content = dumps([claim.call, claim.run_id, claim.note, claim.family, claim.released]).encode()
    note = link + secrets.encrypt(name, f"row {position} of a ledger", content)
    family = None if claim.family is None else run_name(claim.family)
    return name, "", run_name(claim.run_id), claim.at, note, family, claim.keep_note, False, position


def claim_link(link: str) -> str:
    """A note may be blanked later, so a claim's link stands for its place in the ledger alone."""
    return next_link(link, salted(""))


def opened_claim(secrets: Secrets, key: str, row: Row) -> Claim:
    name, _, _, at, text, _, keep_note, _, position = row
    call, run_id, note, family, released = json.loads(secrets.decrypt(name, f"row {position} of a ledger", text[LINK:]))
    return Claim(key, call, run_id, at, note, family, bool(keep_note), released, position)


def sealed_letter(secrets: Secrets, name: str, letter: Letter) -> Letter:
    return replace(letter, text=secrets.encrypt(name, "a letter", _bytes(letter.text)))


def opened_letter(secrets: Secrets, name: str, row: Row) -> Letter:
    _, _, _, letter_id, at, text = row
    return Letter(letter_id, _text(secrets.decrypt(name, "a letter", text)), at)


def stored_memo_id(secrets: Secrets, name: str, memo_id: str) -> str:
    """A memo's id is a digest of its text, which could be guessed."""
    return secrets.blind("memo", name, memo_id)


def memo_values(secrets: Secrets, name: str, memo: Memo) -> dict[str, object]:
    content = secrets.encrypt(name, "a memo", _bytes(json.dumps([memo.id, memo.text], ensure_ascii=False)))
    return {"owner": name, "id": stored_memo_id(secrets, name, memo.id), "content": content.encode(), "at": memo.at}


def opened_memo(secrets: Secrets, row: Row) -> Memo:
    _, name, _, content, at, _ = row
    memo_id, text = json.loads(_text(secrets.decrypt(name, "a memo", content.decode())))
    return Memo(memo_id, text, at)


def sealed_definition(secrets: Secrets, digest: str, text: str) -> str:
    return secrets.encrypt(definition_name(digest), "a definition", _bytes(text))


def opened_definition(secrets: Secrets, row: Row) -> str:
    return _text(secrets.decrypt(definition_name(row[0]), "a definition", row[1]))
