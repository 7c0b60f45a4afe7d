"""Commands for a sub-agent, which reach it through its parent."""

from collections.abc import Callable
from dataclasses import replace

from .. import events as e
from ..journal import load
from ..requests import Task
from ..runner import Runner
from ..state import CallRecord, State
from .common import Command, go_on, nonce, recover, resume

_Said = e.UserSpoke | e.HandedBack | e.Noted


def delegate(runner: Runner, parent: State, record: CallRecord) -> Task[None]:
    """Give a sub-agent its task, or let it go on with one."""
    state, tool, principal = runner.state, parent.tool(record), parent.principal
    if record.id in state.message_ids:
        return (yield from resume(runner, None))
    if state.events:
        said = _said_since(parent, record) or [e.Noted("Go on.")]
    else:
        # One that takes over the conversation hears what people have said in it.
        heard = _said_since(parent, record, ever=True) if tool.ends == "handed_off" else []
        said = [each for each in heard if not isinstance(each, e.Noted)]
        said.append(e.UserSpoke(parent.parsed(record).values["task"]))
        scopes = sorted(each for each in principal.scopes if tool.child_scopes is None or each in tool.child_scopes)
        runner.journal.record(
            e.RunStarted(
                agent=state.agent.name,
                principal=principal.id,
                scopes=scopes,
                nonce=nonce(),
                family=parent.started.family,
                at=state.now,
                tenant=principal.tenant,
                context=parent.started.context,
                parent=parent.id,
                depth=parent.started.depth + 1,
                facts=parent.facts,
            )
        )
    *earlier, last = (replace(each, id=None) for each in said)
    return (yield from go_on(runner, state.agent.graph.start, *earlier, replace(last, id=record.id)))


def _said_since(parent: State, record: CallRecord, ever: bool = False) -> list[_Said]:
    """What the user, the staff and the runtime said before this hand-off began: since the previous did, or `ever`."""
    said: list[_Said] = []
    for event in reversed(parent.events):
        if isinstance(event, e.ChildReported) and event.handoff and event.status == "running":
            if event.call == record.id:
                said.clear()
            elif not ever:
                break
        elif isinstance(event, e.UserSpoke | e.HandedBack):
            said.append(event)
        elif isinstance(event, e.Noted) and event.text:
            said.append(e.Noted(event.text))
    return said[::-1]


def holder(state: State, holds: Callable[[State], bool]) -> Task[list[CallRecord] | None]:
    """The calls that lead down from this run to the one, itself or a sub-agent's, that `holds`."""
    if holds(state):
        return []
    for record in reversed(state.records.values()):
        if record.child and record.child.usage:
            child = yield from load(state.agent.child(record.tool), record.child.run)
            if (path := (yield from holder(child, holds))) is not None:
                return [record, *path]
    return None


def in_child(runner: Runner, record: CallRecord, command: Command) -> Task[None]:
    """Record a command in a sub-agent's journal. The parent then goes on, and takes the child with it."""
    assert record.child
    state = runner.state
    going_on = record.result is None and state.status != "cancelled"
    yield from go_on(runner, state.place) if going_on else recover(runner)

    def work(child: Runner) -> Task[None]:
        yield from command(child)
        yield from runner.journal.flush()  # first, so that a crash here leaves the parent for `recover` to find
        yield from child.journal.flush()

    child = yield from Runner.open(state.agent.child(record.tool), record.child.run, (), runner)
    yield from child.holding(work)
