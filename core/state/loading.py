"""Reading a run's state from its store."""

import json
from contextlib import suppress
from typing import Any

from ..errors import DamagedJournal, RunNotFound
from ..journal.codec import decode
from ..principal import check_name
from ..tasks.requests import Stored, Task
from .definition import Definition, sub_agent_of
from .fold import fold
from .run_state import RunState
from .state_cache import TakeOnce


def load(agent: Definition, run_id: str) -> Task[RunState]:
    """A run's state, without its lock."""
    check_name("A run's id", run_id)
    entries = yield Stored(agent.checkpointer.read, (run_id,))
    if not entries:
        raise RunNotFound(f"There is no run {run_id}.")
    return fold(RunState(run_id, agent), decode(run_id, entries))


def sub_agents_at_work(state: RunState) -> Task[list[RunState]]:
    """The sub-agents of a run's unfinished calls, and theirs, as stored. They may be ahead of their reports.

    One that the agent no longer has is read under the agent's own definition.
    """
    found: list[RunState] = []
    for record in state.calls.unfinished:
        if record.child:
            agent = state.agent.child(record.tool) if sub_agent_of(state.agent.tools.get(record.tool)) else state.agent
            with suppress(RunNotFound):
                child = yield from load(agent, record.child.run)
                found += [child, *(yield from sub_agents_at_work(child))]
    return found


def load_cached(agent: Definition, run_id: str) -> Task[RunState]:
    """The state of a run, known or not. If it is cached, it is taken from there and only what is new is read."""
    read, entries = agent.checkpointer.read, []
    if state := agent.states.take(run_id):
        entries = yield Stored(read, (run_id, state.tip.length - 1))
    if state and entries[:1] == [state.tip.entry]:
        entries = entries[1:]
        state.let_go()
    else:
        state, entries = RunState(run_id, agent), (yield Stored(read, (run_id,)))
    for entry in entries:
        state.tip.extend(entry)
    return fold(state, decode(run_id, entries))


def keep(state: RunState, kept: TakeOnce[RunState]) -> None:
    """Leave a state that agrees with its stored journal for the next command, if it is worth keeping."""
    if state.agent.states.wants(kept):
        state.let_go()
        state.agent.states.keep(state.id, kept)


def stored_definition(state: RunState, digest: str) -> Task[dict[str, Any]]:
    text = yield Stored(state.agent.checkpointer.definition, (digest,))
    if text is None:
        raise DamagedJournal(f"The definition that run {state.id} refers to is missing from its checkpointer.")
    described: dict[str, Any] = json.loads(text)
    return described
