"""Giving a sub-agent its task."""

from dataclasses import replace

from ..calls.record import CallRecord
from ..journal import events as e
from ..principal import new_id
from ..runtime.resuming import go_on, limit_scopes, resume
from ..runtime.runner import Runner
from ..state.definition import AgentTool
from ..state.run_state import RunState
from ..tasks.requests import Task

_Said = e.UserSpoke | e.HandedBack | e.Noted


def give_task(runner: Runner, record: CallRecord) -> Task[None]:
    """Give a sub-agent its task, or let it go on with one."""
    assert runner.parent
    parent = runner.parent.state
    state, tool, principal = runner.state, parent.tool(record), parent.principal
    assert isinstance(tool, AgentTool)
    runner.withdrawn = tool.scope is not None and tool.scope not in principal.scopes
    if state.events:
        limit_scopes(runner, principal.scopes)
    if record.id in state.conversation.message_ids:
        # One that was just given a command is running too, though no worker has died.
        yield from resume(runner) if state.stop or runner.parent.took_over else go_on(runner, state.position.node)
        for message in _written_during(parent, record) if state.agent.procedures else ():
            if message.id not in state.conversation.message_ids:
                runner.journal.record(message)
        return None
    if state.events:
        said = _said_since(parent, record) or [e.Noted("Go on.")]
    else:
        # One that takes over the conversation hears what people have said in it.
        heard = _said_since(parent, record, ever=True) if tool.ends == "handed_off" else []
        said = [each for each in heard if not isinstance(each, e.Noted)]
        said.append(e.UserSpoke(parent.parsed(record).values["task"]))
        scopes = sorted(each for each in principal.scopes if tool.scopes is None or each in tool.scopes)
        runner.journal.record(
            e.RunStarted(
                agent=state.agent.name,
                principal=principal.id,
                scopes=scopes,
                nonce=new_id(),
                family=parent.started.family,
                at=state.now,
                tenant=principal.tenant,
                context=parent.started.context,
                parent=parent.id,
                depth=parent.started.depth + 1,
                facts=parent.calls.facts,
                format=parent.started.format,
            )
        )
    *earlier, last = (replace(each, id=None) for each in said)
    messages = [*earlier, replace(last, id=record.id)]
    if state.status == "needs_user_input" and not _has_stopped_since_a_report(parent):
        # The user wrote before its question could reach them, so these words must not count as the answer.
        yield from go_on(runner, state.agent.graph.start)
    return (yield from go_on(runner, state.agent.graph.start, *messages))


def _has_stopped_since_a_report(parent: RunState) -> bool:
    """Whether the user has been shown what a sub-agent last stopped to say."""
    for event in reversed(parent.events):
        if isinstance(event, e.Stopped) or (isinstance(event, e.ChildReported) and event.status != "running"):
            return isinstance(event, e.Stopped)
    return False


def _written_during(parent: RunState, record: CallRecord) -> list[e.UserSpoke]:
    """The user's messages since a call began. A procedure hears them while it waits, as it would on its own."""
    reports = (n for n, it in enumerate(parent.events) if isinstance(it, e.ChildReported) and it.call == record.id)
    first = next(reports)
    later = enumerate(parent.events[first:], first)
    return [replace(each, id=f"{record.id}/{place}") for place, each in later if isinstance(each, e.UserSpoke)]


def _said_since(parent: RunState, record: CallRecord, ever: bool = False) -> list[_Said]:
    """What the user, the staff and the runtime said before this hand-off began: since the previous did, or `ever`."""
    said: list[_Said] = []
    for event in reversed(parent.events):
        if isinstance(event, e.ChildReported) and event.hears_user and event.status == "running":
            if event.call == record.id:
                said.clear()
            elif not ever:
                break
        elif isinstance(event, e.UserSpoke | e.HandedBack):
            said.append(event)
        elif isinstance(event, e.Noted) and event.text:
            said.append(e.Noted(event.text))
    return said[::-1]
