"""A run's header, which is all that a listing reads."""

from collections.abc import Sequence
from itertools import chain, islice

from ..data.plain import dumps
from ..state.run_state import RunState
from ..storage import Header, IndexedHeader
from .search import words_of_run
from .waits import OpenWait, deadlines_of, waits_of

_RECENT_CALLS = 10


def header_of(state: RunState) -> Header:
    started, waits = state.started, waits_of(state)
    deadlines = deadlines_of(state, waits)
    if state.stop and state.stop.resumable:  # or a lasting outage would have it woken over and over
        deadlines = [each for each in deadlines if each > state.now]
    asks = dumps(sorted({each.scope for each in waits if each.scope})) if waits else "[]"
    header = Header(
        id=state.id,
        agent=started.agent,
        status=state.status,
        reason=ascii(state.stop.reason)[1:-1] if state.stop else "running",
        principal=started.principal,
        tenant=started.tenant,
        family=started.family,
        parent=started.parent,
        created=started.at,
        updated=state.now,
        waiting=any(each.needs_person for each in waits),
        due=min(deadlines, default=None),
        asks=asks,
    )
    if header.waiting and hasattr(state.agent.checkpointer, "count"):
        return IndexedHeader(**vars(header), words=_words(state, [each for each in waits if each.needs_person]))
    return header


def _words(state: RunState, waits: Sequence[OpenWait]) -> tuple[str, ...]:
    """A wait that is about no one call, such as an escalation, is found by the arguments of the latest calls."""
    calls = [each.call for each in waits if each.call]
    tools = [*(each.tool for each in calls), *state.calls.on_hold.values()]
    recent = islice(reversed(state.calls.records.values()), _RECENT_CALLS if len(calls) < len(waits) else 0)
    arguments = chain((each.arguments for each in calls), (each.arguments for each in recent))
    return words_of_run((each.kind for each in waits), tools, chain((state.id, state.started.principal), arguments))
