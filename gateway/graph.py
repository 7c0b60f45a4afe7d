"""The gateway's table. It takes one call at a time through the loop's own nodes, and holds the others meanwhile."""

from dataclasses import dataclass
from typing import Literal

from .. import guards, nodes
from ..core.agent import Graph
from ..core.calls.approvals import describes, is_overdue
from ..core.calls.holds import is_held
from ..core.calls.record import CallRecord
from ..core.calls.repeats import identical_write_before
from ..core.graph.edge import Edge
from ..core.graph.state import State
from ..core.graph.step import Step, marks_of, node
from ..core.journal import events as e
from ..core.state.run_state import RunState, inside
from ..core.tasks.requests import OnHold, Task
from ..nodes.execute import Executed
from .deliveries import Deliveries
from .lent import CALLER_GONE, LentTool, is_lent

MAX_WAITING = 200
# Keys of the worker's scratch space.
DELIVERED = "the call that is being delivered"
_VISITED = "the calls that this command has taken up"

Chosen = Step[Literal["call", "waiting", "unknown", "granted", "unavailable", "handed_over", "idle"]]


def choose(state: State) -> Task[Chosen]:
    """Take up the next call that can move, and hold the rest. With none, say what the run waits for."""
    run = inside(state)
    calls = run.calls
    unfinished = list(calls.unfinished)
    if unfinished and (record := _next(run, unfinished)):
        if others := [call for call in calls.open if call != record.id]:
            yield e.CallsHeld(others)
        if record.id in calls.held:
            yield e.CallsReleased([record.id])
        return Step("call")
    if calls.held:
        yield e.CallsReleased(list(calls.held))
    for call, tool in list(calls.on_hold.items()):  # or `recover` would take up the run over and over
        must_wait = run.has_unknown_write or isinstance(run.agent.tools.get(tool), LentTool)
        if must_wait and not (yield from is_held(run.agent, tool, run.principal.tenant)):
            yield e.WriteFreed(call)
    # Those that `_next` passed over stay unknown, where a stop would look into them.
    run.worker.investigated.update(record.id for record in unfinished if record.attempts.unknown)
    # A flow keeps its own count.
    if calls.writes and not run.agent.procedure and any(record.result for record in calls.writes):
        yield e.WritesReported()
    return _rest(run)


def _next(run: RunState, unfinished: list[CallRecord]) -> CallRecord | None:
    """Each command takes a call up at most once, and the one that it delivers first."""
    delivered, taken = run.worker.scratch.get(DELIVERED), run.worker.scratch.setdefault(_VISITED, set())
    if len(unfinished) > 1:
        # Unknown writes come first, since settling them may let another write through. The rest go as they came.
        unfinished.sort(key=lambda each: (not each.attempts.unknown, each is not delivered, len(each.id), each.id))
    for record in unfinished:
        if record.id not in taken and _can_move(run, record, delivered):
            taken.add(record.id)
            return record
    return None


def _can_move(run: RunState, record: CallRecord, delivered: CallRecord | None) -> bool:
    is_denied = any(each.answer and not each.answer.granted for each in record.approvals)
    if (is_denied or record.is_withdrawn or is_overdue(run, record)) and not record.has_begun:
        return True
    if record.is_step and not (record.asked or record.has_begun):
        return True
    if delivered and delivered is not record:  # looking into an unknown write may take long, so no read waits for it
        return bool(record.attempts.unknown) and run.is_write(delivered)
    if record.has_begun or not record.asked:
        return True
    if record.waiting:
        return not all(describes(run, each) for each in record.approvals)
    return not (run.has_unknown_write and _changes_the_run(run, record))


def _changes_the_run(run: RunState, record: CallRecord) -> bool:
    """Whether it is a write, an exit, or a read with an edge. No flow moves while a write is unknown."""
    flow, tool = run.agent.procedure, run.agent.tools.get(record.tool)
    stage = flow.stage(run.public) if flow else None
    has_edge = flow is not None and stage is not None and flow.runs_alone(stage, record.tool)
    return has_edge or (tool is not None and (tool.effect == "write" or tool.built_in))


def _waits_for_the_user(record: CallRecord) -> bool:
    """Whether the call is a sub-agent's that only a message could move, so that it may stay open for ever."""
    waits = record.child.waits if record.child and not record.child.approvals else ()
    return bool(waits) and all(each["kind"] == "question" for each in waits)


def _rest(run: RunState) -> Chosen:
    records = run.calls.open.values()
    if (why := run.view(Deliveries).hand_over) and all(map(_waits_for_the_user, records)):
        return Step("handed_over", detail=why, output="")
    if not records:
        return Step("idle", detail="Every call has its answer.", output="")
    if run.has_unknown_write:
        return Step("unknown", reason="unknown_write", detail="It is not known whether a write happened.")
    if waiting := [record.tool for record in records if record.waiting or (record.child and record.child.approvals)]:
        tools = ", ".join(dict.fromkeys(waiting))
        return Step("waiting", reason="approval_required", detail=f"A person must approve {tools}.")
    if children := [record.child for record in records if record.child]:
        if not all(child.waits for child in children):
            return Step("unavailable", detail="A sub-agent has failed, and can be resumed.", resumable=True)
        detail = " ".join(each["text"] for child in children for each in child.waits)
        said = "\n\n".join(child.output for child in children if child.output)
        return Step("granted", reason="sub_agent_waits", detail=detail, output=said)
    if any(record.id in run.calls.on_hold for record in records):
        return Step("granted", reason="on_hold", detail="A write is on hold, and will be sent once that is lifted.")
    if all(isinstance(run.agent.tools.get(record.tool), LentTool) for record in records):
        return Step("granted", detail="An approved call will run when its agent makes it again.")
    return Step("unavailable", detail="An approved call could not be run yet.", resumable=True)


@node(marks_of(nodes.execute))
def execute(state: State) -> Task[Executed]:
    """Run the call that holds a permit. A write that is on hold waits beside the others, and hides none of them."""
    try:
        return (yield from nodes.execute(state))
    except OnHold:
        return Step("waiting")


def _current(state: State) -> CallRecord:
    return next(iter(inside(state).calls.open.values()))


def _is_new(state: State) -> bool:
    """Whether the call that is taken up came from outside, and nobody has yet been asked about it."""
    record = next(iter(inside(state).calls.open.values()), None)
    return record is not None and not (record.asked or record.has_begun or record.is_step)


class Exhausted(guards.Overdrawn):
    """Holds when a new call would pass the cap on the whole run, which no time renews."""

    def reason(self, state: State) -> str | None:
        if not (self.budget.whole_run and _is_new(state)):
            return None
        run = inside(state)
        return next((it for it in ("calls", "seconds") if getattr(run.usage, it) >= run.agent.caps[it][1]), None)

    def __str__(self) -> str:
        return "the budget for the whole run, if it has one, is spent"


class Overdrawn(guards.Overdrawn):
    """The loop's guard, for new calls alone. A call that a person has approved is never refused by it."""

    code, retryable = "budget_exceeded", True

    def reason(self, state: State) -> str | None:
        return super().reason(state) if _is_new(state) else None

    def __str__(self) -> str:
        return "the allowance of calls or of time is spent for now"


@dataclass(frozen=True)
class Looping:
    """The loop's detector, for new calls alone. It gives no warning, since it refuses only the call."""

    looping: guards.Looping
    code, retryable = "loop_detected", False

    def __call__(self, state: State) -> bool:
        if not (_is_new(state) and self.looping(state)):
            return False
        run, record = inside(state), _current(state)
        # A write that only collects its receipt must never be told that it was refused.
        return not run.is_write(record) or run.tool(record).repeatable or not identical_write_before(run, record)

    def __str__(self) -> str:
        return f"the same call has given the same result {self.looping.times} times or more"


class _BehindUnknownWrite:
    code, retryable = "unsettled_write", True

    def __call__(self, state: State) -> bool:
        run = inside(state)
        if not (run.calls.held and _is_new(state) and run.has_unknown_write):
            return False
        return _changes_the_run(run, _current(state))

    def __str__(self) -> str:
        return "it could change something, and a person has yet to say whether an earlier write happened"


class _Crowded:
    code, retryable = "too_many_waiting", True

    def __call__(self, state: State) -> bool:
        run = inside(state)
        if len(run.calls.held) < MAX_WAITING or not _is_new(state):
            return False
        record = _current(state)
        return bool(run.tool(record).asks or (run.calls.on_hold and run.is_write(record)))

    def __str__(self) -> str:
        return f"it may have to wait, and {MAX_WAITING} calls already wait"


class _NoCaller:
    code, retryable = CALLER_GONE, True

    def __call__(self, state: State) -> bool:
        return _awaits_its_caller(state) and _is_new(state)

    def __str__(self) -> str:
        return "only the application's own agent can run it"


def _awaits_its_caller(state: State) -> bool:
    """it is approved, and only the application's own agent can run it"""
    record = _current(state)
    is_lent_tool = isinstance(inside(state).agent.tools.get(record.tool), LentTool)
    return is_lent_tool and not (record.has_begun or is_lent(record.tool))


def gateway_graph(budget: guards.Budget, looping: guards.Looping) -> Graph:
    limits = (Overdrawn(budget), Looping(looping), _BehindUnknownWrite(), _Crowded())
    no_caller = _NoCaller()

    def refuse(state: State) -> Step[Literal["refused"]]:
        """Refuse the one call that met a limit. The run goes on."""
        is_allowed = _current(state).phase == "permitted"
        limit = no_caller if is_allowed else next((each for each in limits if each(state)), limits[0])
        message = f"It was not run: {limit}."
        return Step("refused", e.failure(_current(state).id, "skipped", limit.code, message, retryable=limit.retryable))

    return Graph(
        name="gateway",
        start="choose",
        nodes=[choose, nodes.validate, refuse, nodes.authorize, nodes.approve, execute],
        edges=[
            Edge("choose", "call", "budget_exceeded", Exhausted(budget)),
            Edge("choose", "call", "validate"),
            Edge("choose", "idle", "completed"),
            Edge("choose", "waiting", "paused_for_approval"),
            Edge("choose", "granted", "waiting"),
            Edge("choose", "unknown", "needs_reconciliation"),
            Edge("choose", "unavailable", "failed"),
            Edge("choose", "handed_over", "escalated"),
            *(Edge("validate", "valid", "refuse", limit) for limit in limits),
            Edge("validate", "valid", "authorize"),
            Edge("validate", "invalid", "choose"),
            Edge("refuse", "refused", "choose"),
            Edge("authorize", "allow", "refuse", no_caller),
            Edge("authorize", "allow", "choose", _awaits_its_caller),
            Edge("authorize", "allow", "execute"),
            Edge("authorize", "ask", "approve"),
            Edge("authorize", "deny", "choose"),
            Edge("approve", "waiting", "choose"),
            Edge("approve", "granted", "execute"),
            Edge("approve", "denied", "choose"),
            Edge("approve", "edited", "validate"),
            Edge("execute", "done", "choose"),
            Edge("execute", "next", "authorize"),
            Edge("execute", "unknown", "choose"),
            Edge("execute", "waiting", "choose"),
        ],
    )
