"""An export whose lines are signed, so that it can be checked, and compared with a head, by the public key alone.

Each line gains a `proof`, which places it in its export, and ends with its `signature`. The last line's proof has
an `end`, so an export that was cut short is not whole.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any

from ...core.data.plain import dumps
from ...core.storage import Header
from . import rows, tables
from .errors import tampered
from .seals import Seals, row_digest
from .secrets import is_signed

if TYPE_CHECKING:
    from .store import Sealed

Record = dict[str, Any]
_SIGNATURE = ',"signature":"'


def signed_lines(
    store: "Sealed", agent: str, status: str | None, record_of: Callable[[Header], Record | None]
) -> Iterator[str]:
    secrets, headers = store.transact(lambda seals: (seals.secrets, _headers(seals)))
    records = (
        {
            **record,
            "proof": {"runs": {each["id"]: store.transact(partial(_links, each["id"])) for each in within(record)}},
        }
        for record in _records(headers, agent, status, record_of)
    )
    export = os.urandom(16).hex()
    for number, (record, following) in enumerate(pairwise(chain(records, [{}])), 1):
        record["proof"] |= {"export": export, "line": number}
        if not following:
            end = {"agent": agent, "status": status, "erased": store.transact(_erased)}
            record["proof"]["end"] = end | {"public_keys": secrets.public_keys}
        yield with_signature(dumps(record), partial(secrets.sign, "export"))


def _records(
    headers: list[Header], agent: str, status: str | None, record_of: Callable[[Header], Record | None]
) -> Iterator[Record]:
    """The agent's runs. A sub-agent's run that has yet to report to its parent follows, since it may have written."""
    own = {it.id: it for it in headers if it.agent == agent and status in (None, it.status)}
    seen: set[str] = set()
    for header in *own.values(), *(it for it, top in with_tops(headers) if top.id in own and it.id not in own):
        if (header.id in own or header.id not in seen) and (record := record_of(header)):
            seen.update(each["id"] for each in within(record))
            yield record


def within(record: Record) -> Iterator[Record]:
    """An exported run, and those of its sub-agents at any depth."""
    yield record
    for each in record.get("sub_agents", ()):
        yield from within(each)


def with_tops(headers: Iterable[Header]) -> Iterator[tuple[Header, Header]]:
    """Each header, with that of the run which it works for: its own, unless it is a sub-agent's."""
    by_id = {header.id: header for header in headers}
    for header in by_id.values():
        top, passed = header, {header.id}
        while top.parent in by_id and top.parent not in passed:
            passed.add((top := by_id[top.parent]).id)
        yield header, top


def with_signature(text: str, sign: Callable[[str], str]) -> str:
    """The text of a JSON object, with one more member that signs all before it."""
    return f'{text[:-1]}{_SIGNATURE}{sign(text)}"}}'


def without_signature(line: str, public_key: str, purpose: str) -> str | None:
    """The text that `with_signature` was given, if this key signed it."""
    start, _, signature = line.rpartition(_SIGNATURE)
    is_whole = line.isascii() and signature.endswith('"}')
    return start + "}" if is_whole and is_signed(public_key, purpose, start + "}", signature[:-2]) else None


def _headers(seals: Seals) -> list[Header]:
    found = seals.execute("SELECT * FROM interlock_runs ORDER BY updated DESC, id DESC", {})
    if set(map(row_digest, found)) != {seal.header for seal in seals.every() if seal.header}:
        raise tampered("a run's header was edited, added or removed")
    return [rows.opened_header(seals.secrets, tables.as_header(row)) for row in found]


def _links(run_id: str, seals: Seals) -> Record:
    seal = seals.get(rows.run_name(run_id))
    links = [text[: rows.LINK] for *_, text in tables.entries(seals.execute, seal, run_id)]
    return {"erasures": seal.erasures, "links": links}


def _erased(seals: Seals) -> Record:
    return {it.name: [it.erasures, *it.erased] for it in seals.every() if it.erasures and it.name.startswith(rows.RUN)}
