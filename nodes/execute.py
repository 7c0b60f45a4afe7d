"""Run the calls that hold a permit."""

from typing import Literal

from ..core.execution import run_write, settle_unknown, spawn, start_reads, wind_up
from ..core.graph.state import State
from ..core.graph.step import Marks, Step, node
from ..core.runs.waits import unsettled_of
from ..core.state.run_state import RunState, inside
from ..core.tasks.requests import Join, Task

Executed = Step[Literal["done", "next", "unknown", "waiting"]]


@node(Marks("execute", wind_up=wind_up))
def execute(state: State) -> Task[Executed]:
    """Settle any unknown write; then run the reads and sub-agents together, or else one write."""
    run = inside(state)
    if not (yield from settle_unknown(run)):
        if others := [record for record in run.calls.open.values() if not run.is_write(record)]:
            yield from start_reads(run, others, waiting=True)
            yield Join()
        elif run.calls.open:
            yield from run_write(run, next(iter(run.calls.open.values())))
    return _outcome(run)


@node(Marks("execute", wind_up=wind_up))
def execute_eagerly(state: State) -> Task[Executed]:
    """As `execute`, but return when the first call ends, and leave the rest running. Writes still go one at a time."""
    run = inside(state)
    if not (yield from settle_unknown(run)):
        writes = [record for record in run.calls.open.values() if run.is_write(record)]
        yield from start_reads(run, [each for each in run.calls.open.values() if not run.is_write(each)])
        # One with no permit would end at once, and the reads that it waits for would never be waited for.
        if writes and writes[0].phase == "permitted" and not any(run.is_running(record) for record in writes):
            yield spawn(run, writes[0], run_write(run, writes[0]))
        yield Join(first=True)
    return _outcome(run)


def _outcome(state: RunState) -> Executed:
    if not state.calls.open:
        return Step("done")
    idle = [record for record in state.calls.open.values() if not state.is_running(record)]
    if any(record.attempts.unknown or (record.child and record.child.unsettled) for record in idle):
        writes = "; ".join(f"{each.tool}: {each.why}" for each in unsettled_of(state))
        return Step("unknown", reason="unknown_write", detail=f"It is not known whether this happened. {writes}.")
    if any(record.child and (record.child.approvals or record.child.waits) for record in idle):
        said = "\n\n".join(each.child.output for each in idle if each.child and each.child.output) or None
        return Step("waiting", reason="approval_required", detail="A sub-agent waits for a person.", output=said)
    return Step("next")
