"""Going on with a run under a definition that is not the one it was left under."""

from typing import Any

from ..errors import CommandRefused, GraphChanged
from ..policy.strictness import compare_agents
from ..state.loading import stored_definition, sub_agents_at_work
from ..state.run_state import RunState
from ..tasks.requests import Task


def check_agent(state: RunState) -> None:
    if state.started.agent != state.agent.name:
        raise CommandRefused(f"Run {state.id} belongs to the agent {state.started.agent}, not {state.agent.name}.")
    if state.started.parent and not state.parent:
        raise CommandRefused(f"Run {state.id} is a sub-agent's. Give the command to run {state.started.parent}.")


def check_graph(state: RunState, node: str) -> Task[None]:
    """Refuse to go on at `node` under another table, unless the run stands between two turns.

    A guard's settings, such as a budget's numbers, may change at any time: guards keep nothing.
    """
    agent = state.agent
    if state.position.defined is None or state.position.defined.definition == agent.defined.definition:
        return
    old = yield from stored_definition(state, state.position.defined.definition)
    lost = ["the agent has no flow"] if "procedure" in old else []
    if broken := agent.procedure.changes(state.public) if agent.procedure else lost:
        raise GraphChanged(
            f"The flow has changed since run {state.id} stopped: {'; '.join(broken[:8])}. "
            "Nothing was run. Finish the run under the old flow, or cancel it."
        )
    between_turns = not (state.calls.open or state.calls.held or state.calls.deferred) and (
        node == agent.graph.start or agent.graph.roles.get(node) == "propose"
    )
    if between_turns and not state.nodes.open_effects:
        return
    # An edge for an outcome that the old table could not give changes nothing that the run has done.
    gained = agent.graph.optional - {(source, outcome) for source, outcome, *_ in old["edges"]}
    new = {**agent.described, "edges": [edge for edge in agent.described["edges"] if tuple(edge[:2]) not in gained]}
    if changes := _changes(old, new):
        raise GraphChanged(
            f"The graph has changed since run {state.id} stopped at {node}: {'; '.join(changes[:8])}. "
            "Nothing was run. Finish the run under the old graph, or cancel it."
        )


def check_sub_agents(state: RunState) -> Task[None]:
    """Refuse to take over a run unless its sub-agents can go on too. Its failure would hide their unknown writes."""
    for child in (yield from sub_agents_at_work(state)):
        if child.stop and not child.has_unknown_write:
            continue
        if child.started.agent != child.agent.name:
            raise GraphChanged(
                f"Run {state.id} has a sub-agent at work, {child.started.agent}, that the agent no longer has. "
                "Nothing was run. Finish the run under the old agent."
            )
        yield from check_graph(child, child.place)


_GIVE_A_NAME = (
    "This agent has no name=, so that run may be another agent's. Give each agent that shares the checkpointer a name= "
    "of its own; name={name!r} keeps the runs so far."
)


def check_policy(state: RunState) -> Task[None]:
    """An agent with no name may not be the one that began the run, so it may not go on under a looser policy."""
    agent, first = state.agent, state.position.first_defined
    if state.parent:
        state.worker.changed_tools = state.parent.worker.changed_tools
    if state.parent or agent.is_named or first is None or first.definition == agent.defined.definition:
        return
    old = yield from stored_definition(state, first.definition)
    if "policy" not in old:  # format 1 stored the tools, and none of their policy
        old = {"policy": {"tools": {each["name"]: None for each in old["tools"]}}}
    looser, unknown = compare_agents(old["policy"], agent.policy)
    if looser:
        raise CommandRefused(
            f"Run {state.id} began under a stricter policy: {'; '.join(looser[:5])}. "
            + _GIVE_A_NAME.format(name=agent.name)
        )
    state.worker.changed_tools = frozenset(unknown)


def check_began_here(state: RunState) -> Task[None]:
    """An agent with no name prunes only the runs that began under its very definition."""
    agent, first = state.agent, state.position.first_defined
    if agent.is_named or first is None or first.definition == agent.defined.definition:
        return
    if first.prefix != agent.defined.prefix or "policy" in (yield from stored_definition(state, first.definition)):
        raise CommandRefused(
            f"Nothing was pruned: run {state.id} began under another definition. "
            + _GIVE_A_NAME.format(name=agent.name)
        )


def _changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    def parts(described: dict[str, Any]) -> list[str]:
        nodes = [
            f"the node {name}" + (f" ({role})" if role not in (None, name) else "")
            for name, role in described["nodes"].items()
        ]
        edges = [
            f"the edge {source} -{outcome}-> {target}" + (f" guarded by {guard}" if guard else "")
            for source, outcome, target, guard, _ in described["edges"]
        ]
        return [*nodes, *edges, f"the start at {described['start']}"]

    before, after = dict.fromkeys(parts(old)), dict.fromkeys(parts(new))
    found = [f"{part} was removed" for part in before if part not in after]
    found += [f"{part} was added" for part in after if part not in before]
    return sorted(found, key=lambda change: not change.startswith("the node"))
