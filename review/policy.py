"""All that governs an agent, as data. The report, the findings and the diff are made from this alone."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, is_dataclass, replace
from inspect import isfunction
from pathlib import Path
from typing import Any, Literal

from ..core.agent import Agent, Graph
from ..core.budget import Budget
from ..core.conversation.output import Output
from ..core.conversation.prices import members, provider_tools
from ..core.data.plain import plain
from ..core.errors import InterlockError
from ..core.fingerprint.source import is_shipped
from ..core.graph.extension import Extension
from ..core.graph.statuses import STATUSES
from ..core.graph.table import CheckedGraph
from ..core.policy.claim import Claim
from ..core.policy.tool import Tool
from ..core.rules.syntax import OF_PAST_CALLS
from ..core.state.claims import is_about_a_stage
from ..core.state.definition import AgentTool, Definition, sub_agent_of
from ..gateway.deliveries import Periods
from .arguments import amounts_in, validators, validators_of
from .code import Code, code_of
from .conditions import ALWAYS, When, when_of
from .procedure import FlowPolicy, flow_policy, looked_up_by_flow
from .table import Read, Table, summary, table_of

__all__ = ["Policy", "ToolPolicy", "policy_of", "read_snapshot", "snapshot"]

FORMAT = 1
MAX_FILE_BYTES = 64_000_000


@dataclass(frozen=True)
class Asking:
    when: When
    by: str | None  # a scope, or None for the requester
    expires: float
    people: int = 1
    escalation: tuple[str, float] | None = None  # the scope that it goes to if nobody answers, and after what time


@dataclass(frozen=True)
class Callback:
    summary: str
    code: Code


@dataclass(frozen=True)
class ExtensionPolicy:
    """An extension of the application's own."""

    hooks: tuple[str, ...]  # those of `Extension` that it overrides
    tools: tuple[str, ...]
    code: Code


@dataclass(frozen=True)
class LookUp:
    """A read that a tool's rules look up."""

    offered: bool  # it is one of the agent's own tools too
    code: Code


@dataclass(frozen=True)
class ToolPolicy:
    """What one tool declares, as data: its effect, its rules, whom it asks and how it recovers."""

    description: str
    effect: Literal["read", "write"]
    owner: str | None
    scope: str | None
    asks: tuple[Asking, ...]
    deny: When | None
    timeout: float | None
    attempts: int
    waits: tuple[float, float]
    key: tuple[str, ...]
    settles_within: float | None
    idempotent: bool
    repeatable: bool
    polling: bool
    ends: str | None
    built_in: bool
    remote: bool
    result_checked: bool
    status: Callback | None
    preview: Callback | None
    code: Code
    parameters: dict[str, Any]
    child_scopes: tuple[str, ...] | None
    agent: Policy | None
    requires: tuple[When, ...] = ()
    look_ups: dict[str, LookUp] = field(default_factory=dict)

    @property
    def denials(self) -> list[tuple[When, bool]]:
        """Each rule that can deny a call, with how it must come out for the call to go on."""
        return [*((each, True) for each in self.requires), *([(self.deny, False)] if self.deny else [])]

    @property
    def rules(self) -> list[tuple[When, bool]]:
        """Every rule, with how it must come out for a call to run on its own."""
        return [*self.denials, *((ask.when, False) for ask in self.asks)]

    @property
    def always_asks(self) -> bool:
        """Whether every call needs an approval."""
        return any(ask.when.kind == "always" for ask in self.asks)

    @property
    def amounts(self) -> list[str]:
        """The arguments that are amounts."""
        return amounts_in(self.parameters)


@dataclass(frozen=True)
class ClaimPolicy:
    subject: str
    is_stage: bool
    sentence: str
    condition: When | None  # None for `Possible`

    @property
    def about(self) -> tuple[str, bool, bool]:
        """Equal for claims that can imply each other."""
        return self.subject, self.is_stage, self.condition is None


@dataclass(frozen=True)
class Policy:
    """A graph on its own has no `models`, and nothing that follows them."""

    name: str
    graph: Table
    per_message: dict[str, float]  # the caps that the budgets declare, whether or not a guard enforces them
    whole_run: dict[str, float]
    calls_per_turn: int
    models: tuple[str, ...] = ()
    instructions: str = ""
    output: dict[str, Any] | None = None
    memory: bool = False
    settings: dict[str, float] = field(default_factory=dict)
    callbacks: dict[str, Callback] = field(default_factory=dict)  # by the keyword of `compile`
    tools: dict[str, ToolPolicy] = field(default_factory=dict)
    extensions: dict[str, ExtensionPolicy] = field(default_factory=dict)  # by the names of their classes
    has_model: bool = True
    flow: FlowPolicy | None = None
    claims: tuple[ClaimPolicy, ...] = ()
    provider_tools: dict[str, str] = field(default_factory=dict)  # each with a digest of its settings
    # The `Definition` that it was read from, to draw and to analyse. A snapshot leaves it out.
    definition: Any = field(default=None, compare=False, repr=False)

    @property
    def is_gateway(self) -> bool:
        """Whether this is the policy of a gateway."""
        return "repeat_window" in self.settings

    @property
    def remembered(self) -> set[str]:
        """The tools, exits and events whose earlier calls its own rules and terms read."""
        stages = self.flow.stages.values() if self.flow else ()
        rules = [
            *(rule for tool in self.tools.values() for rule, _ in tool.rules),
            *(self.flow.guards if self.flow else ()),
        ]
        named = {part.value[0] for rule in rules for part in rule.claim(True).walk() if part.kind in OF_PAST_CALLS}
        return named.union(*(value.names for stage in stages for value in stage.values))

    @property
    def can_hand_off(self) -> bool:
        """Whether a sub-agent can be given the conversation."""
        by_tool = any(tool.ends == "handed_off" for tool in self.tools.values())
        return by_tool or any("speaker" in each.hooks for each in self.extensions.values())

    def family(self, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Policy]]:
        """It and its sub-agents, each with the tools that lead there."""
        yield path, self
        for name, tool in self.tools.items():
            if tool.agent:
                yield from tool.agent.family((*path, name))


def policy_of(subject: Agent | Graph, read: Read = code_of) -> Policy:
    """The policy of an agent or a graph, as data that can be reported, compared and saved."""
    return _of_graph(subject, subject.name, read) if isinstance(subject, Graph) else _of_agent(subject.definition, read)


def _of_graph(graph: CheckedGraph, name: str, read: Read, **more: Any) -> Policy:
    def tightest(budgets: list[Budget]) -> dict[str, float]:
        caps: dict[str, float] = {}
        for limit, cap in (pair for budget in budgets for pair in budget.caps().items()):
            caps[limit] = min(float(cap), caps.get(limit, math.inf))
        return caps

    whole = [each.whole_run for each in graph.budgets if each.whole_run]
    per_turn = min((each.calls_per_turn for each in graph.budgets), default=Budget.calls_per_turn)
    return Policy(name, table_of(graph, read), tightest([*graph.budgets]), tightest(whole), int(per_turn), **more)


def _of_agent(agent: Definition, read: Read) -> Policy:
    functions = {name: getattr(agent, name) for name in ("done", "redact", "deps", "on_wait", "on_stop")}
    callbacks = {
        name: Callback(summary(function), read(function, numbers=name in ("done", "redact")))
        for name, function in functions.items()
        if function
    }
    if agent.retrieve:
        summaries = " ".join(filter(None, map(summary, agent.retrieve)))
        callbacks["retrieve"] = Callback(summaries, read(*agent.retrieve, numbers=False))
    flow = _of_flow(agent, read)
    exits = {name for stage in flow.stages.values() for name in stage.exits} if flow else ()
    policy = _of_graph(
        agent.graph,
        agent.name,
        read,
        models=tuple(each.name for each in members(agent.model)),
        provider_tools=provider_tools(agent.model),
        instructions=agent.instructions,
        output=agent.output and _of_output(agent.output, read),
        memory=agent.memory,
        settings={
            "result_tokens": float(agent.result_tokens),
            "recall_tokens": float(agent.recall_tokens),
            "model_timeout": float(agent.model_timeout),
            "model_attempts": float(agent.model_retry.attempts),
        },
        callbacks=callbacks,
        tools={name: _of_tool(tool, agent, read) for name, tool in agent.tools.items() if name not in exits},
        extensions=dict(_of_extensions(agent, read)),
        has_model=agent.has_model,
        flow=flow,
        claims=tuple(_of_claim(each, agent, read) for each in agent.claims),
        definition=agent,
    )
    periods = next((each for each in agent.extensions if isinstance(each, Periods)), None)
    return _of_gateway(policy, periods) if periods else policy


def _of_gateway(policy: Policy, periods: Periods) -> Policy:
    """A gateway's allowance renews with no person involved, so it bounds a rate and no total. It sees no tokens."""
    rates = {
        "calls_an_hour": policy.per_message.get("calls", math.inf) * 3600 / min(periods.renewal, periods.repeat_window),
        "calls_at_once": policy.per_message.get("calls", math.inf),
        "repeat_window": periods.repeat_window,
    }
    whole_run = {limit: cap for limit, cap in policy.whole_run.items() if limit in ("calls", "seconds")}
    settings = {name: float(value) for name, value in rates.items() if value < math.inf}
    return replace(policy, per_message={}, whole_run=whole_run, settings=policy.settings | settings)


def _of_claim(claim: Claim, agent: Definition, read: Read) -> ClaimPolicy:
    is_stage, condition = is_about_a_stage(agent, claim), claim.condition
    when = None if condition is None else when_of(condition, read)
    return ClaimPolicy(claim.subject, is_stage, claim.sentence(is_stage), when)


def _of_flow(agent: Definition, read: Read) -> FlowPolicy | None:
    if agent.procedure is None or agent.procedure.flow is None:
        return None
    look_ups = {each.name: _code_of_tool(each, read) for each in looked_up_by_flow(agent)}
    return flow_policy(agent.procedure.flow, read, look_ups)


def _of_extensions(agent: Definition, read: Read) -> Iterator[tuple[str, ExtensionPolicy]]:
    seen: Counter[str] = Counter()
    hooks = {name: default for name, default in vars(Extension).items() if isfunction(default)}
    for extension in (each for each in agent.extensions if not is_shipped(each)):
        kind = type(extension)
        seen[name := kind.__name__] += 1
        overridden = tuple(hook for hook, default in hooks.items() if getattr(kind, hook) is not default)
        described = ExtensionPolicy(overridden, tuple(tool.name for tool in extension.tools), read(extension))
        yield name if seen[name] == 1 else f"{name} {seen[name]}", described


def _of_output(output: Output, read: Read) -> dict[str, Any]:
    checks = validators_of(output.kind)
    return {**plain(output.schema), **({"x-validators": read(*checks).digest} if checks else {})}


def _code_of_tool(tool: Tool, read: Read) -> Code:
    return read(tool.function, *validators(tool), numbers=False, keywords=tool.schema.json.get("properties", ()))


def _of_tool(tool: Tool, agent: Definition, read: Read) -> ToolPolicy:
    names = tool.schema.json.get("properties", ())

    def callback(function: object) -> Callback | None:
        return Callback(summary(function), read(function, numbers=False, keywords=names)) if function else None

    return ToolPolicy(
        description=tool.description,
        effect=tool.effect,
        owner=tool.owner,
        scope=tool.scope,
        asks=tuple(
            Asking(
                ALWAYS if ask.when is None else when_of(ask.when, read),
                ask.scope,
                float(ask.lasts),
                ask.people,
                ask.escalation and (ask.escalation[0], float(ask.escalation[1])),
            )
            for ask in tool.asks
        ),
        deny=None if tool.deny is None else when_of(tool.deny, read),
        timeout=None if tool.timeout is None or tool.instant else float(tool.timeout),
        attempts=tool.retry.attempts,
        waits=(float(tool.retry.wait), float(tool.retry.max_wait)),
        key=tuple(sorted(tool.key)),
        settles_within=None if tool.settles_within is None else float(tool.settles_within),
        idempotent=tool.idempotent,
        repeatable=tool.repeatable,
        polling=tool.polling,
        ends=tool.ends,
        built_in=tool.built_in,
        remote=tool.revision is not None,
        result_checked=tool.check_result is not None,
        status=callback(tool.status),
        preview=callback(tool.preview),
        code=_code_of_tool(tool, read),
        parameters=plain(tool.schema.json),
        child_scopes=tuple(sorted(tool.scopes)) if isinstance(tool, AgentTool) and tool.scopes is not None else None,
        agent=_of_agent(agent.child(tool.name), read) if sub_agent_of(tool) else None,
        requires=tuple(when_of(each, read) for each in tool.requires),
        look_ups={
            each.name: LookUp(agent.tools.get(each.name) is each, _code_of_tool(each, read))
            for program in agent.programs.get(tool.name, {}).values()
            for each in program.looks_up
        },
    )


def snapshot(policy: Policy) -> str:
    """JSON for a team to commit. It holds no code, and no text that code names."""
    return json.dumps({"interlock_policy": FORMAT, **_stored(policy)}, indent=1, default=_stored) + "\n"


def _stored(value: Any) -> Any:
    if not is_dataclass(value):
        return str(value)
    return {each.name: getattr(value, each.name) for each in fields(value) if each.name != "definition"}


def _infinity(word: str) -> float:
    if word == "NaN":  # it compares as neither more nor less, so any change from it would pass as tighter
        raise ValueError("it holds NaN")
    return float(word)


def _upgraded(part: dict[str, Any]) -> dict[str, Any]:
    """An earlier release stored two things that are now worked out: a tool's `ranges` and a threshold's `reads`."""
    for marks, dropped in (({"child_scopes", "settles_within"}, "ranges"), ({"measure", "limit", "per"}, "reads")):
        if marks <= part.keys() and not isinstance(part.get("per", part.get("effect")), dict):
            part.pop(dropped, None)
    return part


def read_snapshot(path: Path) -> Policy:
    """Read the policy that `snapshot` wrote. Raises `InterlockError` if the file is not a snapshot."""
    from pydantic import TypeAdapter, ValidationError

    def refusal(cause: str) -> InterlockError:
        return InterlockError(f"{path} {cause}. Write a snapshot with: interlock review AGENT -o FILE.json")

    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise refusal(f"is larger than {MAX_FILE_BYTES:,} bytes")
    try:
        data = json.loads(content, parse_constant=_infinity, object_hook=_upgraded)
    except (ValueError, RecursionError) as error:
        raise refusal(f"is not JSON: {error}") from None
    if not isinstance(data, dict) or "interlock_policy" not in data:
        raise refusal("is not a policy snapshot")
    if (version := data.pop("interlock_policy")) != FORMAT:
        raise refusal(f"is in format {version!r:.20}, and this release reads format {FORMAT}")
    try:
        policy = TypeAdapter(Policy).validate_python(data, extra="forbid")
    except ValidationError as error:
        first = error.errors()[0]
        raise refusal(f"is damaged at {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    for _, member in policy.family():
        nodes, rows = member.graph.nodes, member.graph.rows
        if not (
            rows
            and {member.graph.start, *(r.source for r in rows), *({r.target for r in rows} - {*STATUSES})} <= {*nodes}
        ):
            raise refusal("is damaged: its edges do not fit its nodes")
        if member.definition is not None or (member.flow and not _fits(member.flow, member)):
            raise refusal("is damaged: its flow does not fit its stages and tools")
        rules = [(name, tool.rules) for name, tool in member.tools.items()]
        rules += [("the flow", [(it, True) for it in member.flow.guards])] if member.flow else []
        rules += [("a claim", [(it.condition, True) for it in member.claims if it.condition])]
        for name, each in rules:
            try:
                for rule, passes_if in each:
                    rule.claim(passes_if)
            except (LookupError, TypeError, ValueError, ArithmeticError, RuntimeError, StopIteration):
                raise refusal(f"is damaged in a rule of {name}") from None
    return policy


def _fits(flow: FlowPolicy, policy: Policy) -> bool:
    named = {flow.start, *(name for move in flow.moves for name in (move.source, move.target))}
    has_steps = all(len(stage.tools) == 1 for stage in flow.stages.values() if stage.kind == "Do")
    named |= {flow.outline.start, *(name for edge in flow.outline.edges for name in (edge.source, edge.target))}
    is_whole = named <= flow.stages.keys() == flow.outline.stages.keys()
    return has_steps and is_whole and flow.stages_of.keys() <= policy.tools.keys()
