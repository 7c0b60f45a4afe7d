"""A run's header, which is all that a listing reads."""

from ..data.plain import dumps
from ..state.run_state import RunState
from ..storage import Header
from .waits import deadlines_of, waits_of


def header_of(state: RunState) -> Header:
    started, waits = state.started, waits_of(state)
    deadlines = deadlines_of(state, waits)
    if state.stop and state.stop.resumable:  # or a lasting outage would have it woken over and over
        deadlines = [each for each in deadlines if each > state.now]
    asks = dumps(sorted({each.scope for each in waits if each.scope})) if waits else "[]"
    return Header(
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
