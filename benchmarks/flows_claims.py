"""Verify each example, and then again without each of its safeguards in turn: python benchmarks/flows_claims.py"""

import time
from collections import Counter
from dataclasses import replace
from importlib import import_module

import retail_flow
from reporting import figure, machine, table

from interlock import Agent, Edge
from interlock.checkpointers import Memory
from interlock.examples import SCENARIOS
from interlock.flows import Do, End, Flow
from interlock.models import Scripted
from interlock.proofs import verify


def example(name):
    return import_module(f"interlock.examples.{name.replace('-', '_')}").agent


def weakened_tools(tool):
    """The tool without each requirement, its denial and each approval in turn, and what it then lacks."""
    for rule in tool.requires:
        yield f"require {rule!s}", replace(tool, requires=tuple(it for it in tool.requires if it is not rule))
    if tool.deny is not None:
        yield f"deny if {tool.deny!s}", replace(tool, deny=None)
    for ask in tool.asks:
        yield f"ask {ask.by}", replace(tool, asks=tuple(it for it in tool.asks if it is not ask))


def with_flow(agent, stages, edges):
    """The agent under another flow, less the stages that can no longer be reached."""
    flow, reached = agent.flow, {agent.flow.start}
    while more := {edge.target for edge in edges if edge.source in reached} - reached:
        reached |= more
    stages, edges = [it for it in stages if it.name in reached], [it for it in edges if it.source in reached]
    changed = Flow(flow.name, flow.start, stages, edges)
    return changed.compile(agent.definition.model, checkpointer=Memory(), claims=agent.definition.claims)


def with_tool(agent, tool):
    if not agent.flow:
        return Agent(replace(agent.definition, tools={**agent.definition.tools, tool.name: tool}))

    def swapped(stage):
        tools = [tool if name == tool.name else it for name, it in agent.flow.tools_of[stage.name].items()]
        return (
            stage
            if isinstance(stage, End)
            else replace(stage, **{"tool": tools[0]} if isinstance(stage, Do) else {"tools": tools})
        )

    return with_flow(agent, map(swapped, agent.flow.stages.values()), agent.flow.routes)


def removals(agent):
    """The agent without each safeguard in turn, and what it then lacks. An edge with no guard is always taken."""
    for tool in agent.definition.tools.values():
        for what, weaker in weakened_tools(tool):
            yield f"{tool.name}: {what}", with_tool(agent, weaker)
    routes = agent.flow.routes if agent.flow else ()
    for place, edge in enumerate(routes):
        if edge.is_guarded:
            later = [it for it in routes[place + 1 :] if (it.source, it.outcome) != (edge.source, edge.outcome)]
            edges = [*routes[:place], Edge(edge.source, edge.outcome, edge.target), *later]
            yield (
                f"{edge.source} to {edge.target}: if {edge.sentence}",
                with_flow(agent, agent.flow.stages.values(), edges),
            )


def worst_verdict(agent):
    """An unknown claim outranks a broken one, so that none goes uncounted."""
    verdicts = {each.verdict for each in verify(agent).claims}
    return next(each for each in ("unknown", "broken", "proved") if each in verdicts)


def main():
    rows = []
    for name in SCENARIOS:
        agent, began = example(name), time.process_time()
        found, seconds, counts = verify(agent), time.process_time() - began, Counter()
        for what, weaker in removals(agent):
            counts[verdict := worst_verdict(weaker)] += 1
            print(f"{verdict:8}{name}, without {what}")
        proved = f"{sum(it.verdict == 'proved' for it in found.claims)} of {len(found.claims)}"
        rows.append(
            [name, proved, figure(seconds), counts.total(), *map(counts.__getitem__, ("broken", "proved", "unknown"))]
        )
    head = ["Example", "Claims proved", "CPU seconds", "Removals", "A claim is broken", "All still hold", "Unknown"]
    began = time.process_time()
    retail = Counter(it.verdict for it in verify(retail_flow.flow_agent(Scripted([]), None), retail_flow.CLAIMS).claims)
    print("", table(head, rows), "", sep="\n")
    print(f"The retail flow's claims: {dict(retail)}, in {figure(time.process_time() - began)} CPU seconds.")
    print(f"Measured on {machine()}.")


if __name__ == "__main__":
    main()
