"""Has this write, or one that probably does the same, been made before?"""

from collections.abc import Iterator
from typing import Any

from ..data.plain import digest, dumps
from ..journal.events import CallFinished
from ..policy.likeness import folded
from ..policy.tool import Invalid
from ..state.run_state import CallRecord, State
from ..storage import Claim
from ..tasks.requests import Task
from . import ledgers


def same(state: State, one: CallRecord, other: CallRecord) -> bool:
    try:
        return one.tool == other.tool and state.parsed(one).canonical == state.parsed(other).canonical
    except Invalid:
        return False


def replay(state: State, record: CallRecord) -> CallFinished | None:
    """The first receipt, if this is the write just made. If that one is still to run, marks this as its twin."""
    if last := next(filter(state.is_write, reversed(state.ahead_of(record))), None):
        record.twin = same(state, record, last)
    elif (made := state.just_made) and made.result and same(state, record, made):
        return CallFinished(record.id, "replayed", made.result.value, made.result.redacted)
    return None


def identity(state: State, record: CallRecord) -> str:
    """The key of the ledger that this write shares with all that probably do the same."""
    if record.identity is None:
        if key := state.tool(record).key:
            record.identity = _keyed(
                state, record, {name: folded(state.parsed(record).canonical.get(name)) for name in key}
            )
        else:
            record.identity = _unkeyed(state, record, state.likeness(record).essence)
    return record.identity


def _keyed(state: State, record: CallRecord, values: Any) -> str:
    return "tenant:write:" + digest(state.principal.tenant, record.tool, values)


def _unkeyed(state: State, record: CallRecord, values: Any) -> str:
    return "run:write:" + digest(state.principal.tenant, state.started.family, record.tool, values)


def _format_1_identities(state: State, record: CallRecord) -> Iterator[str]:
    """Format 1 stored a digest of the exact values, so the likely spellings of a key are each looked up."""
    arguments, key = state.parsed(record).canonical, state.tool(record).key
    if key:
        exact = {name: arguments.get(name) for name in key}
        yield _keyed(state, record, exact)
        for spell in (str, str.upper, str.lower, str.title):
            bare = {name: spell(it.strip().lstrip("#")) if isinstance(it, str) else it for name, it in exact.items()}
            yield _keyed(state, record, bare)
        yield _keyed(state, record, {n: it.upper() if isinstance(it, str) else it for n, it in folded(exact).items()})
    elif state.started.format == 1:
        yield _unkeyed(state, record, arguments)


def claim(state: State, record: CallRecord) -> Claim:
    """The row by which a write holds its identity."""
    return ledgers.row(state, record, identity(state, record), dumps({"call": record.id}))


def earlier(state: State, record: CallRecord) -> Task[list[Claim]]:
    """The other writes that hold this one's identity, or are about to, oldest first."""
    if state.tool(record).repeatable:
        return []
    found: dict[str, Claim] = {}
    for key in dict.fromkeys([*_format_1_identities(state, record), identity(state, record)]):
        found |= (yield from ledgers.read(state, record, key)).held
    found.pop(state.key(record.id), None)
    for other in state.ahead_of(record):
        if other.tool == record.tool and not other.twin:
            try:
                if identity(state, other) == record.identity:
                    found.setdefault(state.key(other.id), claim(state, other))
            except Invalid:
                continue
    return list(found.values())


def reference(write: Claim) -> str:
    """How a journal names an earlier write. It tells nothing of that write, which may be another customer's."""
    return digest("earlier", write.call)
