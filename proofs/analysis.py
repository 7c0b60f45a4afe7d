"""What can be found out with no claims written: dead parts, and writes that are left half done."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

from ..core.policy.tool import Tool
from ..core.rules.syntax import Node
from ..guards import Count, Possible, Whenever
from .conditions import with_terms
from .logic import Deadline
from .questions import ONE_AT_A_TIME, Goal, Question, goals_of, sendings, taking
from .scenes import Scene
from .steps import System
from .system import system_of
from .verdicts import SECONDS, check_seconds, definition_of


@dataclass(frozen=True)
class Flaw:
    """All but "half_done" are proved. That one says that it could not be ruled out."""

    kind: Literal["unreachable_stage", "impossible_rule", "never_asked", "half_done"]
    subject: str  # a stage or a tool
    sentence: str


class Analysis:
    """`seconds` is the limit for each question. One that runs out finds no flaw."""

    def __init__(self, agent: Any, *, seconds: float = SECONDS) -> None:
        check_seconds(seconds)
        self._agent, self._seconds = definition_of(agent), seconds

    @cached_property
    def _system(self) -> System:
        return system_of(self._agent)

    def _is_ruled_out(self, system: System, goals: Sequence[Goal]) -> bool:
        return Question(system, goals, Deadline(self._seconds)).is_ruled_out()

    def _never(self, system: System, tool: str, play: Callable[[Scene], object]) -> bool:
        return self._is_ruled_out(system, list(sendings(system, tool, play)))

    def flaws(self) -> list[Flaw]:
        """The unreachable stages, the rules and approvals that never apply, and the writes left half done."""
        with ONE_AT_A_TIME:
            return [*self._dead_stages(), *self._dead_rules(), *self._half_done()]

    def _dead_stages(self) -> Iterator[Flaw]:
        for stage in self._agent.procedure.flow.stages if self._agent.procedure else ():
            if self._is_ruled_out(self._system, goals_of(self._system, Possible(stage), to_break=False)):
                yield Flaw("unreachable_stage", stage, f"No run can reach the stage {stage}.")

    def _dead_rules(self) -> Iterator[Flaw]:
        for name, offers in list(self._system.offers.items()):
            for tool in dict.fromkeys(offer.tool for offer in offers if offer.tool.rules):
                if self._never(self._system, name, lambda scene: None):
                    continue  # its stage is the flaw
                checks = len(tool.requires) + (tool.deny is not None)
                if self._never(self._system, name, partial(_passes, tool, checks, None)):
                    yield self._first_impossible(tool, checks)
                    continue
                if tool.deny is not None and self._never(self._system, name, partial(_denies, tool)):
                    yield Flaw("impossible_rule", name, f"{name} is denied when {tool.deny!s}, which is never so.")
                for place, ask in enumerate(tool.asks):
                    if ask.when is not None and self._never(self._system, name, partial(_passes, tool, None, place)):
                        yield Flaw("never_asked", name, f"{name} {ask}, which is never so for a call that it allows.")

    def _first_impossible(self, tool: Tool, checks: int) -> Flaw:
        counts = (
            it for it in range(1, checks) if self._never(self._system, tool.name, partial(_passes, tool, it, None))
        )
        place = next(counts, checks) - 1
        what = f"requires that {tool.requires[place]!s}" if tool.requires[place:] else f"is denied when {tool.deny!s}"
        beside = ", with the rules before that," if place else ""
        return Flaw("impossible_rule", tool.name, f"{tool.name} {what}, so{beside} no call of it can be sent.")

    def _half_done(self) -> Iterator[Flaw]:
        """A step fails after a write went through, and the flow ends with nothing undone and nobody told."""
        if not self._agent.procedure:
            return  # a loop hands such a run to staff
        flow = self._agent.procedure.flow
        writes = [name for name, tool in flow.all_tools.items() if tool.effect == "write"]
        system = system_of(self._agent, [Whenever(flow.all_tools[name], Count(name) >= 0) for name in writes])
        found = {}
        for step in system.steps:
            status = getattr(flow.stages.get(step.target), "status", "escalated")
            if (
                step.is_failure
                and status == "completed"
                and (failed := next(iter(flow.tools_of[step.source]))) in writes
            ):
                for made in (each for each in writes if each != failed and (step.source, each) not in found):
                    goal = taking(system, step)
                    goal.scene.needs.append(
                        goal.scene.moment().evaluate(Node("called", value=Count(made).node.value))["true"]
                    )
                    if not self._is_ruled_out(system, [goal]):
                        found[step.source, made] = (
                            f"If {failed} fails in {step.source} after {made} went through, the run ends as "
                            f"{step.target}, with nothing undone and nobody told."
                        )
        yield from (Flaw("half_done", made, sentence) for (_, made), sentence in found.items())


def _passes(tool: Tool, checks: int | None, ask: int | None, scene: Scene) -> None:
    """The call passes its first `checks`, or all of them, and the entry `ask` applies."""
    assert scene.offer
    moment, passes = scene.judge()
    scene.needs += [False] if scene.offer.tool is not tool else [*passes[:checks], ask is None or moment.asks[ask]]


def _denies(tool: Tool, scene: Scene) -> None:
    assert scene.offer
    assert tool.deny is not None
    moment, _ = scene.judge()
    scene.needs.append(scene.offer.tool is tool and moment.evaluate(with_terms(tool.deny.node))["true"])
