"""A replayed run that calls a tool in a certain stage, or that takes a certain edge."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from ..core.policy.claim import Claim
from ..core.state.definition import Definition
from ..flows.journey import Entered
from ..guards import Possible
from .acting import Story, act_out, nodes_in_the_way
from .logic import Deadline, GaveUp
from .questions import ONE_AT_A_TIME, Goal, Question, goals_of, taking
from .steps import System
from .system import system_of


def calling(agent: Definition, tool: str, stage: str, seconds: float) -> Story | None:
    claim = Possible(agent.tools[tool])

    def goals(system: System) -> list[Goal]:
        return [Goal(it.scene, [stage]) for it in goals_of(system, claim, to_break=False) if stage in it.stages]

    return _first(agent, claim, goals, lambda entry: entry.stage == stage, seconds)


def taking_edge(agent: Definition, route: tuple[str, str, str], seconds: float) -> Story | None:
    source, _, target = route

    def goals(system: System) -> list[Goal]:
        return [taking(system, it) for it in system.leaving[source] if it.enters and it.target == target]

    return _first(agent, Possible(target), goals, lambda it: (it.source, it.outcome, it.stage) == route, seconds)


def _first(
    agent: Definition,
    claim: Claim,
    goals: Callable[[System], Sequence[Goal]],
    is_wanted: Callable[[Entered], bool],
    seconds: float,
) -> Story | None:
    """The first story that reaches the claim's subject, and that made the wanted move when it was replayed."""
    with ONE_AT_A_TIME, suppress(GaveUp):
        system = system_of(agent)
        question = Question(system, goals(system), Deadline(seconds))
        for script in () if nodes_in_the_way(agent) or question.is_ruled_out() else question.scripts():
            story = act_out(agent, claim, script, is_last_only=True)
            if (
                story.is_reached
                and story.run
                and any(isinstance(it, Entered) and is_wanted(it) for it in story.run.events)
            ):
                return story
    return None
