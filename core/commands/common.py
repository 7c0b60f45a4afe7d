"""What the commands share: setting a run going, and knowing a command that has come before."""

import os
from collections.abc import Callable

from .. import events as e
from ..access import check_sees
from ..changes import check_agent, check_graph
from ..errors import CommandRefused, DefinitionError
from ..plain import MAX_RESULT_CHARS
from ..principal import Principal
from ..requests import Stored, Task
from ..runner import Runner
from ..state import State

Command = Callable[[Runner], Task[None]]


def nonce() -> str:
    return os.urandom(12).hex()


def checked_text(name: str, text: object, blank: bool = False) -> str:
    if not isinstance(text, str) or not (blank or text.strip()):
        raise DefinitionError(f"{name} must be some text, not {text!r:.60}.")
    if len(text) > MAX_RESULT_CHARS:
        raise DefinitionError(f"{name} is longer than the limit of {MAX_RESULT_CHARS:,} characters.")
    return text


def is_repeat(state: State, message_id: str | None, text: str) -> bool:
    if message_id is not None and state.message_ids.get(message_id, text) != text:
        raise CommandRefused(f"The message id {message_id} was used for other text.")
    return message_id in state.message_ids


def go_on(runner: Runner, node: str, *events: e.Event) -> Task[None]:
    """Record the events, and set the run going at `node`, if that is safe under the present definition."""
    state, agent = runner.state, runner.state.agent
    check_agent(state)
    try:
        yield from check_graph(state, node)
    except CommandRefused:
        if not runner.cancelled:
            raise
        runner.halted = True  # it can still be reconciled and cancelled, since neither needs a node
    if state.defined != agent.defined and not runner.halted:
        if "stored" not in agent.cache:
            yield Stored(agent.checkpointer.define, (agent.defined.definition, agent.text))
            agent.cache["stored"] = True
        runner.journal.record(agent.defined)
    for event in (*events, e.Resumed(node)):
        runner.journal.record(event)


def recover(runner: Runner) -> Task[None]:
    """A command that comes again acts no more, but finishes the work of a worker that died on it."""
    if runner.state.stop is None:
        yield from go_on(runner, runner.state.node)


def resume(runner: Runner, by: Principal | None) -> Task[None]:
    state = runner.state
    check_sees(state, by)
    if not state.stop or state.stop.resumable or state.status in ("paused_for_approval", "needs_reconciliation"):
        yield from go_on(runner, state.place)
