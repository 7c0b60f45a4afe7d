"""An agent as a system of steps between stages. It can do all that the agent can, and perhaps more.

A plain loop is one stage, in which any tool may be called at any time. So is a graph of the application's: its nodes
may propose and refuse calls, but each call that runs has been judged. Budgets and scopes only take runs away.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

from ..core.policy.claim import Claim
from ..core.policy.tool import Tool
from ..core.rules.syntax import OF_PAST_CALLS, Node
from ..core.state.claims import is_about_a_stage
from ..core.state.definition import AgentTool, Definition, sub_agent_of
from ..gateway.deliveries import Periods
from ..nodes import execute_eagerly
from .conditions import with_terms
from .memory import Memory
from .scenes import Offer, Scene
from .values import Texts

BEFORE = ""  # the stage in which no run has begun
LOOP = "the loop"
Play = Callable[[Scene], Any]


@dataclass(frozen=True, eq=False)
class Step:
    source: str
    target: str
    play: Play
    tool: str | None = None  # set if all that it does is to call this tool
    enters: bool = False  # whether it takes an edge, which may lead back to the same stage
    is_failure: bool = False  # whether it is the edge of a `Do` whose call did not go through
    only_changes: Collection[str] = ()  # set if all that it does is to change these variables
    is_for_stories: bool = False  # proofs cover it in another way


@dataclass(frozen=True, eq=False)
class Sending:
    """A way for a call to be sent: `propose` gives it its arguments, in any of these stages."""

    offer: Offer
    propose: Play
    stages: list[str]


class System:
    def __init__(
        self,
        agent: Definition,
        claims: Iterable[Claim] = (),
    ) -> None:
        self.agent = agent
        self.texts: Texts = Texts()
        self.memory: Memory = Memory()
        self.offers: defaultdict[str, list[Offer]] = defaultdict(list)
        self.steps: list[Step] = []
        self.sendings: list[Sending] = []
        self._scenes: dict[Play, Scene] = {}
        self._arguments: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._within = {name: list(_offers(agent, tool)) for name, tool in agent.tools.items()}
        self._is_eager = execute_eagerly in agent.graph.nodes.values()
        for offer in (each for offers in self._within.values() for each in offers):
            self.offers[offer.tool.name].append(offer)
            for rule in offer.tool.rules:
                self.prepare(rule.node, offer.tool.name)
        for claim in claims:
            if claim.condition is not None:
                self.prepare(claim.condition.node, None if is_about_a_stage(agent, claim) else claim.subject)
        self.untracked: set[str] = set()
        self.is_gateway = is_gateway(agent)
        # A gateway goes on while a write's outcome is unknown. These are the tools that may run before it is settled.
        self.read_meanwhile: defaultdict[Offer, set[str]] = defaultdict(set)
        self.beside: defaultdict[Offer, set[str]] = defaultdict(set)  # the tools that may be ahead of a read
        self._plays: dict[Offer, tuple[Play, Sending]] = {}
        self.foreign_nodes = [name for name, it in agent.graph.nodes.items() if not is_shipped(it)]
        below = [it.flow for it in agent.procedures if it is not agent.procedure]
        self.untracked.update(name for flow in below for name in (*flow.exit_tools, *flow.events))

    def name_argument(self, tool: str, name: str) -> None:
        self._arguments[tool][name] = None

    def offer_of(self, tool: str) -> Offer:
        return self._within[tool][0]

    def offers_within(self, tool: str) -> list[Offer]:
        return self._within[tool]

    def within(self, tools: Iterable[str]) -> list[str]:
        """The names of these tools, and of all that their sub-agents have."""
        return [offer.tool.name for name in tools for offer in self._within[name]]

    def prepare(self, rule: Node, tool: str | None) -> None:
        self.memory.prepare(rule := with_terms(rule), tool)
        for node in rule.walk():
            if node.op == "constant":
                for each in node.value if isinstance(node.value, tuple) else [node.value]:
                    self.texts.value(each)
            elif node.op == "arg" and tool:
                self._arguments[tool][node.value] = None
            elif node.op in OF_PAST_CALLS:
                self._arguments[node.value.name].update(dict.fromkeys(node.value.arguments))

    def scene(self, step: Step) -> Scene:
        if step.play not in self._scenes:
            step.play(scene := Scene(self))
            self._scenes[step.play] = scene
        return self._scenes[step.play]

    # What a scene needs to know

    def named_arguments(self, tool: Tool) -> Iterable[str]:
        """The arguments that some rule names. A schema need not list them all."""
        return self._arguments[tool.name]

    def returns(self, name: str) -> tuple[Any, str]:
        tools = [offer.tool for offer in self.offers.get(name, ())]
        flow = self.agent.procedure and self.agent.procedure.flow
        if flow and (answer := flow.exit_tools.get(name) or flow.events.get(name)):
            trust = "exact" if getattr(answer.schema, "keeps_to_schema", False) else "typed"
            return answer.returns, trust if answer.returns and not any(
                it.via for it in self.offers.get(name, ())
            ) else ""
        is_checked = all(it.effect == "read" and not it.built_in and not sub_agent_of(it) for it in tools)
        if not tools or any(each.returns != tools[0].returns for each in tools):
            return {}, ""
        return tools[0].returns, "result" if is_checked else ""

    def is_untracked(self, name: str) -> bool:
        return name in self.untracked

    def overlaps(self, offer: Offer) -> bool:
        """Whether other calls may end between this one's verdict and the moment when the run learns of it."""
        return self._is_eager or bool(offer.via) or sub_agent_of(offer.tool) is not None

    def may_swap(self, one: str, other: str) -> bool:
        """Reads end in any order. That is some order in which they could have begun, unless a rule forbids it."""
        return self._has_ordered_reads and all(any(_reads(self.offers.get(name, ()))) for name in (one, other))

    @cached_property
    def _has_ordered_reads(self) -> bool:
        rules = (rule for offers in self.offers.values() for tool in _reads(offers) for rule in tool.rules)
        return any(node.op in (*OF_PAST_CALLS, "total") for rule in rules for node in with_terms(rule.node).walk())

    # Steps

    def begin(self, scene: Scene) -> None:
        scene.state |= {name: cell.start for name, cell in self.memory.cells.items()}
        scene.act = {"begin": True}

    def offer(self, stage: str, tools: Collection[str], routed: Collection[str] = (), is_proposed: bool = True) -> None:
        """Let these tools be called in a stage, and those of their sub-agents. The caller makes the `routed` steps."""
        if self.is_gateway:
            writes = [it for it in map(self.offer_of, tools) if it.tool.effect == "write"]
            others = [it for it in tools if it not in routed and self.offer_of(it) not in writes]
            below = self.within(name for name in tools if sub_agent_of(self.offer_of(name).tool))
            for write in writes:
                self.read_meanwhile[write].update(others, below)
        else:
            together = [it for it in tools if it not in routed or self.offer_of(it).tool.effect == "write"]
            for read in (it for it in map(self.offer_of, together) if it.tool.effect == "read"):
                self.beside[read].update(together)
        for name in tools:
            for offer in self._within[name]:
                if offer not in self._plays:
                    self.sendings.append(sending := Sending(offer, partial(Scene.propose, offer=offer), []))
                    self._plays[offer] = partial(_call, offer), sending
                play, sending = self._plays[offer]
                if offer.via or is_proposed:
                    sending.stages.append(stage)
                if offer.via or name not in routed:
                    self.steps.append(Step(stage, stage, play, offer.tool.name))

    def add_what_stories_need(self) -> None:
        """A proof lets other runs and the clock do anything to a total. A story has to say what they did."""
        first, wait = self.steps[0].target, self._wait
        if self.memory.longest_window:
            self.steps += [Step(stage, stage, wait, is_for_stories=True) for stage in self.stages]
        for who in ("principal", "tenant") if self.memory.spans_runs else ():
            play = partial(self._start_again, who)
            self.steps += [Step(stage, first, play, is_for_stories=True) for stage in self.stages]

    def _wait(self, scene: Scene) -> None:
        for sums in (each for kept in self.memory.sums.values() for each in kept.values()):
            scene.state[sums.expired.name] = sums.in_all["tenant"].plus(sums.in_run)
        scene.act = {"wait": self.memory.longest_window + 1}

    def _start_again(self, who: str, scene: Scene) -> None:
        self.steps[0].play(scene)
        user = self.memory.user
        scene.state[user.name] = user.variable if who == "principal" else user.variable + 1
        for sums in (each for kept in self.memory.sums.values() for each in kept.values()):
            for per, cell in sums.in_all.items():
                if per in (who, "tenant"):
                    scene.state[cell.name] = cell.plus(sums.in_run)

    @cached_property
    def stages(self) -> list[str]:
        return list(dict.fromkeys(step.target for step in self.steps))

    @cached_property
    def leaving(self) -> dict[str, list[Step]]:
        found = defaultdict(list)
        for step in self.steps:
            found[step.source].append(step)
        return found

    @cached_property
    def leading_to(self) -> Callable[[str], frozenset[str]]:
        """The stages from which a stage can be reached, itself included."""
        sources = defaultdict(set)
        for step in self.steps:
            sources[step.target].add(step.source)

        @cache
        def leading_to(stage: str) -> frozenset[str]:
            found, ahead = {stage}, [stage]
            while ahead:
                ahead += (fresh := sources[ahead.pop()] - found)
                found |= fresh
            return frozenset(found - {BEFORE})

        return leading_to


def is_gateway(agent: Definition) -> bool:
    return any(isinstance(each, Periods) for each in agent.extensions)


def is_shipped(code: object) -> bool:
    """Whether a function or an object is interlock's own. Its examples and benchmarks count as an application's."""
    package, _, rest = getattr(code, "__module__", "").partition(".")
    return package == __name__.partition(".")[0] and rest.partition(".")[0] not in (
        "examples",
        "benchmarks",
        "hosts",
        "tests",
    )


def _call(offer: Offer, scene: Scene) -> None:
    scene.propose(offer)
    scene.run(scene.authorize(may_be_stale=True))


def _offers(agent: Definition, tool: Tool, via: tuple[str, ...] = ()) -> Iterator[Offer]:
    yield Offer(tool, agent, via)
    if isinstance(tool, AgentTool) and tool.agent:
        for each in tool.agent.tools.values():
            if each.scope is None or tool.scopes is None or each.scope in tool.scopes:
                yield from _offers(tool.agent, each, (*via, tool.name))


def _reads(offers: Iterable[Offer]) -> Iterator[Tool]:
    return (offer.tool for offer in offers if offer.tool.effect == "read")
