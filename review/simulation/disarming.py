"""Copies of tools that cannot run, and whose rules note what they decided."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_
from typing import Any, NoReturn

from ...core.errors import Terminal
from ...core.journal import events as e
from ...core.policy.call import ToolContext
from ...core.policy.case import Case, Undecided
from ...core.policy.condition import Condition, Formula
from ...core.policy.tool import Retry, Tool
from ...core.rules.syntax import Node
from ...core.state.definition import AgentTool, Definition, sub_agent_of
from ...core.storage import Checkpointer
from ...core.tasks.requests import Task, resolved
from ..procedure import looked_up_by_flow

READS = "the reads that rules look up"  # a key of a disarmed agent's cache


def disarmed(own: Definition, store: Checkpointer, with_sub_agents: bool = True, **swaps: Any) -> Definition:
    """The agent on another store, with its graph, policy and guards intact and nothing in it that has an effect."""
    copies = _Disarmed(own.tools, looked_up_by_flow(own))
    tools = dict(copies.tools)
    for name, tool in tools.items() if with_sub_agents else ():
        if isinstance(tool, AgentTool) and sub_agent_of(own.tools[name]):
            tools[name] = replace(tool, agent=disarmed(own.child(name), store))
    silenced: dict[str, Any] = {"done": None, "on_wait": None, "on_stop": None, "observers": (), "retrieve": ()}
    agent = replace(own, tools=tools, checkpointer=store, **silenced | swaps)
    agent.cache[READS] = copies.reads
    agent.cache.update({("child", name): child for name, tool in tools.items() if (child := sub_agent_of(tool))})
    return agent


class _Disarmed:
    """An agent's `tools`, and the `reads` that their rules look up, whether or not the agent offers those."""

    def __init__(self, tools: Mapping[str, Tool], looked_up: Iterable[Tool] = ()) -> None:
        """`looked_up` are the reads that a flow's own terms look up."""
        self._own = tools
        self._nodes: dict[Node, Node] = {}
        self._copies: dict[Tool, Tool] = {}
        self.tools = {name: tool if tool.built_in else self._tool(tool) for name, tool in tools.items()}
        self.reads = {read.name: read for read in (*map(self._read, looked_up), *self._copies.values())}

    def _tool(self, tool: Tool) -> Tool:
        return _inert(
            tool,
            requires=tuple(self._watched(rule, "require") for rule in tool.requires),
            deny=None if tool.deny is None else self._watched(tool.deny, "deny"),
            asks=tuple(it if it.when is None else replace(it, when=self._watched(it.when, "ask")) for it in tool.asks),
        )

    def _watched(self, rule: Condition, kind: str) -> Condition:
        if isinstance(rule, Formula) and (rule.node.has_terms or kind == "require"):
            return _WatchedFormula(self._node(rule.node), kind)
        if isinstance(rule, Formula) and rule.node.op == "either":
            sides = (it.value if it.op == "condition" else Formula(it) for it in rule.node.joined("either"))
            return reduce(or_, (_Watched(side, kind) for side in sides))
        return _Watched(rule, kind)

    def _node(self, node: Node) -> Node:
        if node not in self._nodes:
            value = node.value
            if node.op == "lookup":
                value = value._replace(tool=self._read(value.tool or self._own[value.name]))
            self._nodes[node] = Node(node.op, *map(self._node, node.parts), value=value)
        return self._nodes[node]

    def _read(self, tool: Tool) -> Tool:
        if tool not in self._copies and not tool.built_in:
            self._copies[tool] = _inert(tool, retry=Retry(attempts=1), requires=(), deny=None, asks=())
        return self._copies.get(tool, tool)


def _never(ctx: ToolContext, /, **arguments: Any) -> NoReturn:
    raise Terminal("No tool runs in a simulation.")


def _inert(tool: Tool, **changes: Any) -> Tool:
    changes |= dict.fromkeys(("check_result", "status", "settles_within", "preview", "revision"))
    if isinstance(tool, AgentTool):
        tool = replace(tool, agent=None)
    return replace(tool, function=_never, ends="escalated" if tool.ends == "escalated" else None, **changes)


class Decided:
    """The rules that denied or asked about each call of one run, by their sentences.

    A finding will not do to count by, since it quotes the call's values.
    """

    def __init__(self) -> None:
        self.rules: dict[tuple[str, str], dict[str, Condition]] = {}  # by call and verdict

    def apply(self, event: e.Event, state: object) -> None:
        """No event tells of them: each rule notes itself."""


def _noting(rule: Condition, kind: str, case: Case, finding: Task[str | None]) -> Task[str | None]:
    rules, key = case.histories[-1].view(Decided).rules, (case.call.id, "ask" if kind == "ask" else "deny")
    try:
        found = yield from finding
    except Undecided:
        rules[case.call.id, "deny"] = {str(rule): rule}
        raise
    if (found is None) == (kind == "require"):
        # A call may be judged again. Only the sides of one `deny=` deny it together.
        beside = rules.get(key, {})
        if kind != "ask":
            beside = {text: it for text, it in beside.items() if kind == "deny" and _is_side(it) and _is_side(rule)}
        rules[key] = {**beside, str(rule): rule}
    return found


def _is_side(rule: Condition) -> bool:
    return isinstance(rule, _Watched) and rule.kind == "deny"


class _WatchedFormula(Formula):
    """It is still a formula, so that its totals are counted and its look-ups are shared."""

    def __init__(self, node: Node, kind: str) -> None:
        super().__init__(node)
        self._kind = kind

    def finding(self, case: Case) -> Task[str | None]:
        return _noting(self, self._kind, case, super().finding(case))


@dataclass(frozen=True)
class _Watched(Condition):
    inner: Condition
    kind: str

    def finding(self, case: Case) -> Task[str | None]:
        return _noting(self, self.kind, case, resolved(self.inner.finding(case)))

    def parts(self) -> tuple[Condition, ...]:
        return self.inner.parts()

    def __str__(self) -> str:
        return str(self.inner)
