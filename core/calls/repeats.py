"""Has this write, or one that probably does the same, been made before?"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from ..data.plain import digest, readable
from ..policy.call import Invalid
from ..policy.spelling import folded
from ..storage import Claim
from ..tasks.requests import Task
from . import ledgers
from .record import CallRecord
from .state import CallState, likeness_of


def same(state: CallState, one: CallRecord, other: CallRecord) -> bool:
    try:
        return one.tool == other.tool and state.parsed(one).canonical == state.parsed(other).canonical
    except Invalid:
        return False


def identical_write_before(state: CallState, record: CallRecord) -> CallRecord | None:
    """The write just before this one, if it is the very same. It may have been made, or may be still to run."""
    before = next(filter(state.is_write, reversed(state.ahead_of(record))), None) or state.calls.just_made
    return before if before and same(state, record, before) else None


def identity(state: CallState, record: CallRecord) -> str:
    """The key of the ledger that this write shares with all that probably do the same."""
    derived = record.derived or state.derived(record)
    if derived.identity is None:
        if key := state.tool(record).key:
            derived.identity = _keyed(state, record, {name: folded(derived.parsed.canonical.get(name)) for name in key})
        else:
            derived.identity = _unkeyed(state, record, state.likeness(record).essence)
    return derived.identity


def _keyed(state: CallState, record: CallRecord, values: Any) -> str:
    return "tenant:write:" + digest(state.principal.tenant, record.tool, values)


def _unkeyed(state: CallState, record: CallRecord, values: Any) -> str:
    return "run:write:" + digest(state.principal.tenant, state.started.family, record.tool, values)


def _format_1_identities(state: CallState, record: CallRecord) -> Iterator[str]:
    """Format 1 stored a digest of the exact values, so the likely spellings of a key are each looked up."""
    arguments, key = state.parsed(record).canonical, state.tool(record).key
    if key and (state.worker.has_format_1_claims or state.started.format == 1):
        exact = {name: arguments.get(name) for name in key}
        yield _keyed(state, record, exact)
        for spell in (str, str.upper, str.lower, str.title):
            bare = {name: spell(it.strip().lstrip("#")) if isinstance(it, str) else it for name, it in exact.items()}
            yield _keyed(state, record, bare)
            yield _keyed(state, record, {name: f"#{it}" if isinstance(it, str) else it for name, it in bare.items()})
        yield _keyed(state, record, {n: it.upper() if isinstance(it, str) else it for n, it in folded(exact).items()})
    elif state.started.format == 1:
        yield _unkeyed(state, record, arguments)


def claim(state: CallState, record: CallRecord) -> Claim:
    """The row by which a write holds its identity."""
    return ledgers.row(state, record, identity(state, record), readable({"call": record.id}))


def ledger_keys(state: CallState, record: CallRecord) -> list[str]:
    """The ledgers in which an earlier write like this one would be."""
    if state.tool(record).repeatable:
        return []
    return list(dict.fromkeys([*_format_1_identities(state, record), identity(state, record)]))


def earlier(state: CallState, record: CallRecord) -> Task[list[Claim]]:
    """The other writes that hold this one's identity, or are about to, oldest first."""
    rows = yield from ledgers.read_rows(state, record, ledger_keys(state, record))
    return earlier_among(state, record, rows.values())


def earlier_among(state: CallState, record: CallRecord, read: Iterable[list[Claim]]) -> list[Claim]:
    """As `earlier`, given the rows of each of `ledger_keys`."""
    if state.tool(record).repeatable:
        return []
    found: dict[str, Claim] = {}
    is_old = state.started.format == 1 and not state.fork
    for rows in filter(None, read):
        found |= ledgers.held(rows)
    found.pop(state.key(record.id), None)
    # Format 1 claimed only the exact arguments, so such a run's own writes are compared here.
    made = [it for it in state.calls.records.values() if it.succeeded and it.attempts.made] if is_old else []
    alike: dict[str, list[CallRecord]] = {}
    for other in made:
        _add_identity(alike, state, other)
    own = identity(state, record)
    for other in [*alike.get(own, ()), *state.ahead(record).summary(_add_identity).get(own, ())]:
        found.setdefault(state.key(other.id), claim(state, other))
    return list(found.values())


def _add_identity(alike: dict[str, list[CallRecord]], state: CallState, record: CallRecord) -> None:
    if record.phase != "judged" and state.is_write(record):
        with suppress(Invalid):
            alike.setdefault(identity(state, record), []).append(record)


def is_in_imported_history(state: CallState, record: CallRecord) -> bool:
    """Whether another program may have made this write. Its word that a call failed is not taken."""
    made = (state.lineage[0] if state.parent else state).calls.imported.get(record.tool)
    if not made or (tool := state.tool(record)).repeatable:
        return False

    def essence(arguments: str) -> Any:
        parsed = tool.schema.parse(arguments)
        if tool.key:
            return [folded(parsed.canonical.get(name)) for name in tool.key]
        return likeness_of(tool, parsed, arguments).essence

    try:
        return essence(record.original or record.source) in map(essence, made)
    except Invalid:  # the other program's tool took other arguments, so the two cannot be compared
        return True


def reference(write: Claim) -> str:
    """How a journal names an earlier write. It tells nothing of that write, which may be another customer's."""
    return digest("earlier", write.call)
