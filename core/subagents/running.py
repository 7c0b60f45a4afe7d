"""Running a sub-agent: a run of its own, on its parent's store, principal and budget."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from ..budget import LIMITS
from ..calls.record import CallRecord
from ..calls.results import success
from ..calls.undone import undone
from ..data.plain import digest, plain
from ..errors import RunBusy
from ..graph.statuses import CONTINUED_BY_REPLY, MID_TURN_PAUSES
from ..journal.events import CallFinished, ChildReported, failure
from ..runs.run import Run, run_of
from ..runs.waits import Approval, OpenWait, UnsettledWrite, node_waits_of
from ..runtime.runner import Runner
from ..state.loading import keep
from ..state.run_state import RunState
from ..tasks.drivers import adrive, drive
from ..tasks.requests import Current, Invoke, SubAgentFailed, Task
from .delegating import give_task
from .handoff import Handoffs
from .reports import Reports

MAX_DEPTH = 5


def _as_rows(items: Sequence[Approval | UnsettledWrite | OpenWait]) -> list[dict[str, Any]]:
    return [asdict(each) for each in items]


def shares(state: RunState, children: int) -> Mapping[str, float]:
    """What each child may spend. They run at once, so they split what is left and cannot overshoot together."""
    left = {limit: state.left(limit) for limit in LIMITS}
    left["calls"] -= len(state.calls.open) + len(state.calls.deferred)
    for record in state.calls.open.values():
        for limit, promised in state.worker.shares.get(record.id, {}).items():
            left[limit] -= 0 if limit == "seconds" else promised
    children += bool(
        state.calls.deferred
    )  # a deferred call may lead to others, which need a share before these are given back
    return {limit: room if limit == "seconds" else room / children for limit, room in left.items() if room < math.inf}


def run_sub_agent(state: RunState, record: CallRecord, alone: bool) -> Task[None]:
    tool = state.tool(record)
    if state.started.depth >= MAX_DEPTH:
        yield failure(record.id, "denied", "too_deep", f"Sub-agents may be nested at most {MAX_DEPTH} deep.")
        return
    handoff = tool.ends == "handed_off"
    if record.child is None:
        # Journaled first, so that a cancel or a recovery finds the child whatever happens next.
        owner = state.public.view(Handoffs).latest if handoff else None
        owner = owner if owner and state.calls.records[owner.call].tool == record.tool else None
        ours = digest(state.origin.nonce)[:6]  # a fork must not go on with its source's sub-agent
        going_on = owner and owner.status in CONTINUED_BY_REPLY and owner.run.endswith(ours)
        run_id = owner.run if owner and going_on else f"{state.id[:400]}/{record.id}-{ours}"
        yield ChildReported(record.id, run_id, "running", {}, hears_user=handoff)
    elif handoff and state.conversation.has_new_message and state.agent.child(record.tool).procedures:
        yield replace(
            record.child, status="running"
        )  # it is about to hear the message, so no later hand-off repeats it
    assert record.child
    parent: Runner = yield Current()
    args = (parent, record, state.worker.shares[record.id])
    invoke = Invoke(_drive, args, async_function=_adrive, outlasts_cancel=True, outlasts_deadline=True)
    invoke.about = state.call(record)
    run, spent = yield invoke

    usage = {name: record.child.usage.get(name, 0) + amount for name, amount in spent.items()}
    ran_out = run.status == "budget_exceeded" and alone and run.state.spending.share.get(run.reason) is not None
    exhausted = run.reason if ran_out and _bound_by_share(run) else None
    found = undone(run.state, run.state.nodes.writes_made, in_full=True)
    yield ChildReported(
        call=record.id,
        run=run.id,
        status=run.status,
        usage=usage,
        approvals=_as_rows(run.approvals),
        unsettled=_as_rows(run.unsettled),
        exhausted=exhausted,
        wrote=bool(run.state.calls.writes or run.state.nodes.writes_made),
        hears_user=handoff,
        writes=run.state.view(Reports).latest_writes() or (),
        outcomes=[vars(each) for each in found.outcomes if each.kind == "made" or run.status != "completed"] or (),
        waits=_as_rows(node_waits_of(run.state)) or (),
        reason=run.reason,
        length=len(run.state.events),
        half_done=run.state.stop is not None and run.state.stop.half_done,
        output=run.output if run.status in MID_TURN_PAUSES and run.state.agent.procedures else None,
    )
    if run.state.stop and run.state.stop.resumable:
        reason = "worker_died" if run.reason == "worker_died" else "step_error"
        raise SubAgentFailed(f"its sub-agent {tool.name} failed. {run.detail.rstrip('.')}", reason)
    if run.status not in MID_TURN_PAUSES:
        yield _result(state, record, run, handoff)
    if handoff:  # it is likely to hear the next message too
        keep(run.state, run.state.handed_on())


def _bound_by_share(run: Run) -> bool:
    state, limit = run.state, run.reason
    return bool(state.left(limit) == state.spending.share[limit] - getattr(state.usage, limit))


def _result(state: RunState, record: CallRecord, run: Run, handoff: bool) -> CallFinished:
    if run.status == "completed":
        assert run.state.stop
        return success(state, record, run.state.stop.output if handoff else plain(run.output))
    assert record.child
    writes = f"Its writes: {'; '.join(record.child.writes)}." if record.child.writes else ""
    message = run.output if handoff and run.output else " ".join(filter(None, [run.detail, run.output, writes]))
    return failure(record.id, "error", run.status, message)


def _drive(*args: Any) -> tuple[Run, dict[str, float]]:
    return drive(_run(*args))


async def _adrive(*args: Any) -> tuple[Run, dict[str, float]]:
    return await adrive(_run(*args))


def _run(parent: Runner, record: CallRecord, share: Mapping[str, float]) -> Task[tuple[Run, dict[str, float]]]:
    """Start or continue the child. Gives it, and what it has spent that the parent has not yet counted."""
    assert record.child
    state, run_id = parent.state, record.child.run
    counted = dict(state.view(Reports).usage[run_id])

    def work(child: Runner) -> Task[tuple[Run, dict[str, float]]]:
        yield from give_task(child, record)
        usage = child.state.usage
        before = replace(usage, **{name: counted.get(name, 0) for name in vars(usage) if name != "seconds"})  # type: ignore[arg-type]
        child.state.spending.share = {limit: getattr(before, limit) + room for limit, room in share.items()}
        yield from child.advance()
        spent = {name: n - counted.get(name, 0) for name, n in vars(usage).items() if name != "seconds"}
        return run_of(child.state), spent

    try:
        child = yield from Runner.open(state.agent.child(record.tool), run_id, parent.journal.observers, parent)
    except RunBusy as error:
        raise RunBusy(f"A worker still holds the sub-agent's run {run_id}. Try again shortly.") from error
    return (yield from child.holding(work))
