"""Starting the calls that hold a permit: reads and sub-agents together, and writes one at a time."""

from .calls.holds import check_not_held
from .calls.judging import permitted_arguments
from .calls.reads import read
from .calls.record import CallRecord
from .calls.writes import settle, store_intent, write
from .journal.events import failure
from .state.definition import sub_agent_of
from .state.run_state import RunState
from .subagents.running import run_sub_agent, shares
from .tasks.requests import Current, Interrupted, Join, Spawn, Task


def settle_unknown(state: RunState) -> Task[bool]:
    """Do what can be done about each unknown write, and tell whether there was one."""
    unknown = [
        record for record in state.calls.open.values() if record.attempts.unknown and not state.is_running(record)
    ]
    for record in unknown:
        yield from _settle_once(state, record)
    return bool(unknown)


def start_reads(state: RunState, records: list[CallRecord], waiting: bool = False) -> Task[None]:
    """Start the permitted reads and sub-agents. A lone read runs in place if the caller is `waiting` anyway."""
    permits = {
        record: None if record.child else permitted_arguments(state, record)
        for record in records
        if not state.is_running(record)
    }
    children = []
    for record, arguments in permits.items():
        if record.child:
            children.append(record)
        elif arguments is not None and (yield from store_intent(state, record, tool := state.tool(record))):
            if sub_agent_of(tool):
                children.append(record)
            elif waiting and len(records) == 1:
                yield from read(state, record, tool, arguments)
            else:
                yield spawn(state, record, read(state, record, tool, arguments))
    if children:
        share, alone = shares(state, len(children)), len(children) == 1 and not state.calls.deferred
        for record in children:
            state.worker.shares[record.id] = share
            yield spawn(state, record, run_sub_agent(state, record, alone))


def spawn(state: RunState, record: CallRecord, task: Task[None]) -> Spawn:
    """The request to run a call's task beside the node."""
    state.worker.running.add(record.id)
    return Spawn(record.id, _tracked(state, record, task))


def _tracked(state: RunState, record: CallRecord, task: Task[None]) -> Task[None]:
    try:
        yield from task
    finally:
        state.worker.running.discard(record.id)
        state.worker.shares.pop(record.id, None)


def run_write(state: RunState, record: CallRecord) -> Task[None]:
    """Make one attempt at a write, and settle it if its outcome is unknown."""
    if (arguments := permitted_arguments(state, record)) is None or (yield Current()).cancelled:
        return
    yield from check_not_held(state, record.id, record.tool)
    try:
        if state.left("seconds") <= 0:
            raise Interrupted("the run's time ran out")
        yield from write(state, record, state.tool(record), arguments)
    except Interrupted as why:  # before an attempt, or between two
        yield failure(record.id, "skipped", "interrupted", f"It was not run: {why}.")
    if record.attempts.unknown:
        yield from _settle_once(state, record)


def _settle_once(state: RunState, record: CallRecord) -> Task[None]:
    if record.id not in state.worker.investigated:
        state.worker.investigated.add(record.id)
        yield from settle(state, record)


def wind_up(state: RunState, final: bool) -> Task[None]:
    """Settle unknown writes. If the run is ending, let its sub-agents hear of it and settle theirs."""
    yield from settle_unknown(state)
    if final:
        yield from start_reads(state, [record for record in state.calls.open.values() if record.child])
        yield Join()
