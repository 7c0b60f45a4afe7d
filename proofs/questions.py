"""Asking whether something can happen, and showing a run in which it does."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from ..core.policy.claim import Claim
from ..core.state.claims import is_about_a_stage
from .acting import Act
from .conditions import with_terms
from .logic import Deadline, GaveUp, no
from .scenes import Scene
from .scripts import script_of
from .search import Played, Search
from .steps import Step, System, is_shipped
from .terms import Moment

MAX_STORIES = 4  # for each goal: how many are replayed before giving up
ONE_AT_A_TIME = threading.RLock()  # z3's terms all belong to one context, which no two threads may use at once


class Goal(NamedTuple):
    scene: Scene
    stages: Sequence[str]


def sendings(system: System, tool: str, play: Callable[[Scene], object]) -> Iterator[Goal]:
    """A goal for each way in which a tool may be proposed. `play` says what is then to hold."""
    for sending in system.sendings:
        if sending.offer.tool.name == tool and sending.stages:
            sending.propose(scene := Scene(system, "g"))
            play(scene)
            yield Goal(scene, sending.stages)


def taking(system: System, step: Step) -> Goal:
    step.play(scene := Scene(system, "g"))
    return Goal(scene, [step.source])


def goals_of(system: System, claim: Claim, to_break: bool, must_be_false: bool = False) -> list[Goal]:
    """The ways to reach a claim's tool or stage, or to reach it while the claim does not hold."""

    def judge(scene: Scene, moment: Moment | None) -> None:
        if to_break and claim.condition is not None:
            assert moment
            moment.setting.find = system.agent.named
            answer = moment.evaluate(with_terms(claim.condition.node), is_claim=True)
            scene.needs.append(answer["false"] if must_be_false else no(answer["true"]))
            scene.algebra.wishes.append(answer["false"])

    if not is_about_a_stage(system.agent, claim):
        return list(sendings(system, claim.subject, lambda scene: judge(scene, scene.authorize())))
    goals = [taking(system, step) for step in system.steps if step.enters and step.target == claim.subject]
    for goal in goals:
        judge(goal.scene, goal.scene.entry)
    return goals


class Question:
    """Whether any of some goals can be reached."""

    def __init__(self, system: System, goals: Sequence[Goal], deadline: Deadline) -> None:
        self._system, self._goals, self._deadline = system, goals, deadline
        self._open: list[Search] = []
        self.trouble: str | None = None  # why a search gave up, if one did

    def is_ruled_out(self) -> bool:
        """True is a proof."""
        if foreign := self._foreign_checks():
            self.trouble = f"the node {foreign[0]} takes the place of one of the runtime's checks"
            return False
        searches = [Search(self._system, goal.scene, goal.stages, self._deadline) for goal in self._goals]
        # One goal that can be reached is enough, so a hard one must not take the time of those behind it.
        hard = [it for it in searches if not self._settle(it, 0.5 / len(searches))] if searches[1:] else searches
        if not self._open:
            self.trouble = None
            hard = [it for it in hard if self._open or not self._settle(it, 1)]
        self._open += hard
        return not self._open

    def _settle(self, search: Search, share: float) -> bool:
        try:
            with self._deadline.share(share):
                self._open += [search] if search.is_reachable() else []
        except GaveUp as why:
            self.trouble = str(why)
            return False
        return True

    def _foreign_checks(self) -> list[str]:
        graphs = {offer.agent.graph for offers in self._system.offers.values() for offer in offers}
        return [name for it in graphs for name, role in it.roles.items() if role and not is_shipped(it.nodes[name])]

    def scripts(self) -> Iterator[list[Act]]:
        """After a False: scripts that may reach a goal, the shortest first."""
        sources = [islice(search.stories(), MAX_STORIES) for search in self._open]
        while sources:
            paths: list[list[Played]] = []
            for source in list(sources):
                try:
                    with self._deadline.share(0.3 if paths else 0.8):  # the rest is to find a path's values
                        paths.append(next(source))
                except (StopIteration, GaveUp) as why:
                    self.trouble = str(why) or self.trouble
                    sources.remove(source)
            for path in sorted(paths, key=len):
                try:
                    yield list(script_of(path, self._system.texts, self._system.memory.user, self._deadline))
                except GaveUp as why:
                    self.trouble = str(why)

    def not_modelled(self) -> list[str]:
        """The code and the operations, at the goals and on the way there, of which the solver knows too little."""
        scenes = [*(goal.scene for goal in self._goals), *(it.scene for search in self._open for it in search.path)]
        code = [f'the code for "{it!s}"' for scene in scenes for each in scene.moments for it, _ in each.answers]
        return list(dict.fromkeys([*code, *(each for scene in scenes for each in scene.algebra.loose)]))
