"""A copy of an agent that has the same graph, flow and policy, and calls none of the application's tools."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any, Protocol

from .. import nodes
from ..checkpointers import Memory
from ..core.agent import Agent
from ..core.clock import Clock
from ..core.conversation.model import Model
from ..core.policy.case import Case
from ..core.policy.condition import Condition, Formula
from ..core.policy.tool import Retry, Tool
from ..core.rules.syntax import Node, Source
from ..core.runtime.observer import Observer
from ..core.state.definition import AgentTool, Definition
from ..core.tasks.requests import Task, resolved
from ..gateway import Gateway
from ..gateway.lent import LentTool
from ..guards import Above, Term
from ..guards.claims import Approved
from ..guards.conditions.rule import Rule
from .conditions import as_term
from .steps import is_gateway, is_shipped

# These nodes ask a model or a function of the application's, so a replay has ones that let everything pass.
_JUDGES = {
    each.__module__: each
    for each in (nodes.triage((), lambda ticket: {"confidence": 1}), nodes.critique(lambda draft: 1, 1, 1, 1))
}


class World(Protocol):
    """What stands in for everything outside the runtime."""

    @property
    def clock(self) -> Clock: ...

    def model(self, via: tuple[str, ...]) -> Model:
        """The model of the agent, or of the sub-agent that these tools lead to."""

    def run_tool(self, tool: Tool, arguments: Mapping[str, Any]) -> Any:
        """What a call returns or raises."""

    def look_up(self, tool: Tool, arguments: Mapping[str, Any]) -> Any: ...

    def says(self, condition: Condition) -> bool:
        """The answer of a condition that is the application's code."""


class Asked(Condition):
    """A condition that is code. One of interlock's own is really run, and the world answers for any other."""

    def __init__(
        self, original: Condition, world: World, answers: dict[tuple[str, str], list[tuple[Any, bool]]]
    ) -> None:
        self.original, self._world, self._answers = original, world, answers

    def finding(self, case: Case) -> Task[str | None]:
        if is_the_applications(self.original):
            found = str(self) if self._world.says(self.original) else None
        else:
            found = yield from resolved(self.original.finding(case))
        run = getattr(case.histories[-1], "id", "")
        self._answers.setdefault((run, case.call.id), []).append((self.original, found is not None))
        return found

    @property
    def _code(self) -> Any:
        return self.original._code

    def __str__(self) -> str:
        return str(self.original)


def is_the_applications(condition: Condition) -> bool:
    return isinstance(condition, Rule | Above) or not is_shipped(type(condition))


class StandIns:
    def __init__(self, world: World) -> None:
        self.world = world
        self.answers: dict[tuple[str, str], list[tuple[Any, bool]]] = {}  # of conditions, by run and call
        self._reads: dict[Tool, Tool] = {}
        self._conditions: dict[int, Asked] = {}

    def runnable(self, agent: Definition, observers: Sequence[Observer]) -> Agent:
        """The copy, to give commands to. That of a gateway is a `Gateway`."""
        if not is_gateway(agent):
            return Agent(self.agent(agent), observers)
        gateway = Gateway(checkpointer=Memory())
        gateway.definition, gateway.observers = self.agent(agent), observers
        return gateway

    def agent(self, agent: Definition, via: tuple[str, ...] = ()) -> Definition:
        tools = {name: self._tool(agent, tool, via) for name, tool in agent.tools.items()}
        graph, extensions = agent.graph, list(agent.extensions)
        if judges := {name: _JUDGES[it.__module__] for name, it in graph.nodes.items() if it.__module__ in _JUDGES}:
            graph = graph.derive(nodes=judges)
        if agent.procedure:
            from ..flows.procedure import FlowProcedure
            from ..flows.terms import FlowTerms

            procedure = FlowProcedure(self._flow(agent, tools))
            tools |= procedure.flow.exit_tools
            extensions = [procedure if each is agent.procedure else each for each in extensions]
        unused: dict[str, Any] = dict.fromkeys(["output", "done", "deps", "redact", "on_wait", "on_stop"])
        made = replace(
            agent,
            graph=graph,
            tools=tools,
            extensions=extensions,
            model=self.world.model(via),
            checkpointer=Memory(),
            clock=self.world.clock,
            retrieve=(),
            observers=(),
            **unused,
        )
        if agent.procedure:
            procedure.terms = FlowTerms(procedure.flow, made.named)
        return made

    def rule(self, agent: Definition, rule: Condition) -> Condition:
        node = self._node(agent, rule.node)
        return node.value if node.op == "condition" else Term(node) if isinstance(rule, Term) else Formula(node)

    def _node(self, agent: Definition, node: Node) -> Node:
        value = node.value
        if node.op == "lookup":
            value = Source(value.name, value.arguments, self._read(value.tool or agent.named(value.name)))
        elif node.op == "condition" and as_term(value) is None and not isinstance(value, Approved):
            value = self._conditions.setdefault(id(value), Asked(value, self.world, self.answers))
        return Node(node.op, *(self._node(agent, part) for part in node.parts), value=value)

    def _read(self, tool: Tool) -> Tool:
        if tool not in self._reads:
            self._reads[tool] = _answered_by(self.world.look_up, replace(tool, asks=(), deny=None, requires=()))
        return self._reads[tool]

    def _tool(self, agent: Definition, tool: Tool, via: tuple[str, ...]) -> Tool:
        rule = partial(self.rule, agent)
        made = tool if tool.built_in and is_shipped(tool.function) else _answered_by(self.world.run_tool, tool)
        if isinstance(tool, AgentTool) and tool.agent:
            made = replace(tool, agent=self.agent(tool.agent, (*via, tool.name)))
        return replace(
            made,
            requires=tuple(map(rule, tool.requires)),
            deny=None if tool.deny is None else rule(tool.deny),
            asks=tuple(ask if ask.when is None else replace(ask, when=rule(ask.when)) for ask in tool.asks),
        )

    def _flow(self, agent: Definition, tools: Mapping[str, Tool]) -> Any:
        from ..flows import Do, End, Flow, Talk

        def terms(given: Any) -> Any:
            if isinstance(given, Condition):
                return self.rule(agent, given)
            if isinstance(given, Mapping):
                return {name: terms(each) for name, each in given.items()}
            return [terms(each) for each in given] if isinstance(given, list | tuple) else given

        assert agent.procedure
        flow, stages = agent.procedure.flow, []
        for name, stage in flow.stages.items():
            own = [tools[each] for each in flow.tools_of[name]]
            changes: dict[str, Any] = {} if isinstance(stage, Do | Talk) else {"say": "..."}
            if isinstance(stage, Do):
                changes |= {"tool": own[0], "arguments": terms(stage.arguments)}
            elif not isinstance(stage, End):
                changes |= {"tools": own, "exits": flow.exits_of[name], "timeout": terms(stage.timeout)}
                changes |= {} if isinstance(stage, Talk) else {"match": terms(stage.match)}
            stages.append(replace(stage, **changes))
        return Flow(flow.name, flow.start, stages, [replace(it, guard=terms(it.guard)) for it in flow.routes])


class _Body:
    """A tool's function. It keeps what it calls out of the way of the tool's fingerprint."""

    def __init__(self, answer: Any, tool: Tool) -> None:
        self._answer = partial(answer, tool)

    def __call__(self, /, **arguments: Any) -> Any:
        return self._answer(arguments)


def _answered_by(answer: Any, tool: Tool) -> Tool:
    """A script gives results as JSON, in which the runtime would have stored them, so they are not checked again."""
    unused: dict[str, Any] = dict.fromkeys(["status", "preview", "revision", "check_result", "settles_within"])
    if isinstance(tool, LentTool):  # its caller would have to be there to run it
        tool = Tool(**{each.name: getattr(tool, each.name) for each in fields(tool)})
    return replace(tool, function=_Body(answer, tool), retry=Retry(1), built_in=False, instant=True, **unused)
