"""Resuming a run that this worker holds: after a command, or after its worker died."""

from collections.abc import Collection

from ..errors import CommandRefused
from ..graph.statuses import MID_TURN_PAUSES
from ..journal import events as e
from ..runs.waits import is_due
from ..state.loading import sub_agents_at_work
from ..tasks.requests import Stored, Task
from .changes import check_agent, check_graph, check_policy, check_sub_agents
from .runner import Runner
from .stops import unknown_write

# Code that kills its worker would otherwise kill every worker that recovers the run.
MAX_CRASHES = 3


def go_on(runner: Runner, node: str, *events: e.Event, resumed: e.Resumed | None = None) -> Task[None]:
    """Record the events, and mark the run as resumed at `node`. A changed graph or policy may refuse this."""
    state, agent = runner.state, runner.state.agent
    check_agent(state)
    try:
        yield from check_graph(state, node)
        yield from check_policy(state)
        if state.stop is None:
            yield from check_sub_agents(state)
    except CommandRefused:
        if not runner.cancelled:
            raise
        runner.may_only_cancel = True  # it can still be reconciled and cancelled, since neither needs a node
    if state.position.defined != agent.defined and not runner.may_only_cancel:
        if "stored" not in agent.cache:
            yield Stored(agent.checkpointer.define, (agent.defined.definition, agent.text))
            agent.cache["stored"] = True
        runner.journal.record(agent.defined)
    for event in (*events, resumed or e.Resumed(node)):
        runner.journal.record(event)
    runner.going = True


def recover(runner: Runner) -> Task[None]:
    """Take over the run if its worker died, unless it keeps killing its workers."""
    state = runner.state
    if state.stop or runner.going:
        return
    position, children = state.position, (yield from sub_agents_at_work(state))
    progress = sum(each.usage.turns + each.usage.calls for each in children)
    deaths = 1 + (position.crashes if progress == position.sub_agent_progress else 0)
    # A sub-agent keeps a count of its own, and is given the time to reach it.
    limit = MAX_CRASHES * (2 if any(record.child for record in state.calls.unfinished) else 1)
    if deaths < limit or (runner.cancelled and not state.has_unknown_write):
        yield from go_on(runner, position.node, resumed=e.Resumed(position.node, True, progress))
        runner.took_over = True
        yield from runner.journal.flush()  # so that this attempt counts, whatever kills it
    elif state.has_unknown_write:
        runner.journal.record(unknown_write(state.position.node))
    else:
        detail = f"Its worker died {limit} times in a row at {state.position.node}, with nothing gained."
        runner.journal.record(e.Stopped("failed", "worker_died", detail, state.position.node, resumable=True))


def resume(runner: Runner) -> Task[None]:
    """Go on after a crash or an outage, or look again at what a paused run waits for."""
    state = runner.state
    if (stop := state.stop) is None:
        yield from recover(runner)
    elif stop.resumable or stop.status in MID_TURN_PAUSES:
        yield from go_on(runner, stop.node)
    elif is_due(state):
        yield from wake(runner)


def wake(runner: Runner, *events: e.Event) -> Task[None]:
    """Record the events, and set the run going if its procedure can now act on them or on its timer."""
    state = runner.state
    if state.status == "needs_user_input":
        yield from go_on(runner, state.agent.graph.start, *events)
    elif state.stop and (state.stop.resumable or state.status == "waiting"):
        yield from go_on(runner, state.stop.node, *events)
    else:
        for event in events:
            runner.journal.record(event)


def limit_scopes(runner: Runner, held: Collection[str]) -> None:
    """Leave the run only those of the scopes that it began with which its principal still holds."""
    scopes = frozenset(runner.state.started.scopes).intersection(held)
    if scopes != runner.state.principal.scopes:
        runner.journal.record(e.ScopesChanged(sorted(scopes)))
