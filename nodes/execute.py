"""Run the calls that hold a permit."""

from typing import Any, Literal

from ..core.calls.judging import has_lapsed
from ..core.calls.reads import read
from ..core.calls.writes import declare, settle, write
from ..core.graph.table import Step, node
from ..core.journal.events import failure
from ..core.policy.tool import Invalid
from ..core.runs.waits import unsettled_of
from ..core.state.run_state import CallRecord, State
from ..core.subagents.running import delegate, shares
from ..core.tasks.requests import Current, Interrupted, Join, Spawn, Task

Executed = Step[Literal["done", "next", "unknown", "waiting"]]


def _wind_up(state: State, final: bool) -> Task[None]:
    """Settle unknown writes. If the run is ending, let its sub-agents hear of it and settle theirs."""
    yield from _settle(state)
    if final:
        yield from _start_reads(state, [record for record in state.open.values() if record.child])
        yield Join()


@node(role="execute", wind_up=_wind_up)
def execute(state: State) -> Task[Executed]:
    """Settle any unknown write; then run the reads and sub-agents together, or else one write."""
    if not (yield from _settle(state)):
        if others := [record for record in state.open.values() if not state.is_write(record)]:
            yield from _start_reads(state, others, waiting=True)
            yield Join()
        elif state.open:
            yield from _write(state, next(iter(state.open.values())))
    return _outcome(state)


@node(role="execute", wind_up=_wind_up)
def execute_eagerly(state: State) -> Task[Executed]:
    """As `execute`, but return when the first call ends, and leave the rest running. Writes still go one at a time."""
    if not (yield from _settle(state)):
        writes = [record for record in state.open.values() if state.is_write(record)]
        yield from _start_reads(state, [each for each in state.open.values() if not state.is_write(each)])
        if writes and not any(record.running for record in writes):
            yield _spawn(writes[0], _write(state, writes[0]))
        yield Join(first=True)
    return _outcome(state)


def _settle(state: State) -> Task[bool]:
    """Whether there was a write to settle."""
    unknown = [record for record in state.open.values() if record.doubts and not record.running]
    for record in unknown:
        yield from _settle_once(state, record)
    return bool(unknown)


def _outcome(state: State) -> Executed:
    if not state.open:
        return Step("done")
    idle = [record for record in state.open.values() if not record.running]
    if any(record.doubts or (record.child and record.child.unsettled) for record in idle):
        writes = "; ".join(f"{each.tool}: {each.why}" for each in unsettled_of(state))
        return Step("unknown", reason="unknown_write", detail=f"It is not known whether this happened. {writes}.")
    if any(record.child and (record.child.approvals or record.child.waits) for record in idle):
        return Step("waiting", reason="approval_required", detail="A sub-agent's call needs a person's approval.")
    return Step("next")


def _permitted(state: State, record: CallRecord) -> dict[str, Any] | None:
    """The second lock: fresh arguments, if exactly these were allowed and nothing has happened since."""
    if record.approvals and has_lapsed(state, record):
        record.permit, record.judged_epoch = None, -1
    if record.permit and record.permit_epoch == state.epoch:
        try:
            if not (parsed := state.parsed(record)).again:
                parsed = state.tool(record).schema.parse(record.source)
        except Invalid:
            return None
        if parsed.digest == record.permit:
            return parsed.again() if parsed.again else parsed.values
        raise Invalid(f"the arguments of {record.tool} come out differently each time they are validated")
    return None


def _start_reads(state: State, records: list[CallRecord], waiting: bool = False) -> Task[None]:
    """If the caller is `waiting` for them anyway, a lone read runs in its place."""
    permits = {record: None if record.child else _permitted(state, record) for record in records if not record.running}
    children = []
    for record, arguments in permits.items():
        if record.child:
            children.append(record)
        elif arguments is not None and (yield from declare(state, record, tool := state.tool(record))):
            if tool.agent:
                children.append(record)
            elif waiting and len(records) == 1:
                yield from read(state, record, tool, arguments)
            else:
                yield _spawn(record, read(state, record, tool, arguments))
    if children:
        share, alone = shares(state, len(children)), len(children) == 1 and not state.aside
        for record in children:
            record.share = share
            yield _spawn(record, delegate(state, record, alone))


def _spawn(record: CallRecord, task: Task[None]) -> Spawn:
    record.running = True
    return Spawn(record.id, _tracked(record, task))


def _tracked(record: CallRecord, task: Task[None]) -> Task[None]:
    try:
        yield from task
    finally:
        record.running = False


def _write(state: State, record: CallRecord) -> Task[None]:
    if (arguments := _permitted(state, record)) is None or (yield Current()).cancelled:
        return
    try:
        if state.left("seconds") <= 0:
            raise Interrupted("the run's time ran out")
        yield from write(state, record, state.tool(record), arguments)
    except Interrupted as why:  # before an attempt, or between two
        yield failure(record.id, "skipped", "interrupted", f"It was not run: {why}.")
    if record.doubts:
        yield from _settle_once(state, record)


def _settle_once(state: State, record: CallRecord) -> Task[None]:
    if not record.investigated:
        record.investigated = True
        yield from settle(state, record)
