"""Rerun a scenario with a crash at every boundary, and judge what the services did."""

from __future__ import annotations

import inspect
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ..core.errors import DefinitionError
from ..core.tasks.workers import background_loop
from .trial import Trial, Watch

Kind = Literal["duplicate", "unapproved", "lost", "diverged", "error"]
_SHOWN = 10


@dataclass(frozen=True)
class Violation:
    """One promise that a crash test saw broken, with the crashes that led to it."""

    kind: Kind
    crashes: Sequence[str]  # the boundaries at which the process died; none in the first playing
    detail: str

    def __str__(self) -> str:
        when = f"crash {', then '.join(self.crashes)}" if self.crashes else "no crash"
        return f"{self.kind} ({when}): {self.detail}"


@dataclass(frozen=True, repr=False)
class CrashReport:
    """True if nothing went wrong, so that a test can `assert crash_test(scenario)`."""

    boundaries: Sequence[str]  # those of the scenario with no crash
    trials: int
    reconciled: int  # the trials in which the crash left a write for a person to settle
    violations: Sequence[Violation]

    def __bool__(self) -> bool:
        return not self.violations

    def __repr__(self) -> str:
        lines = [f"trials: {self.trials}, needed a person: {self.reconciled}, violations: {len(self.violations)}"]
        return "\n".join([*lines, *map(str, self.violations[:_SHOWN])])


def crash_test(scenario: Callable[[Watch], Any], *, crashes: int = 1) -> CrashReport:
    """Play `scenario(watch)`, sync or async, once whole and then once for each boundary, dying there.

    The scenario makes fresh services and an agent, calls `agent = watch(agent, effects)`, and gives commands.
    To fire a flow's timer, it calls `watch.clock.advance(...)` and `agent.recover()`.
    With `crashes=2`, each recovery is crashed at every boundary too. An error in the first playing is raised.
    """
    if not callable(scenario):
        raise DefinitionError(f"crash_test() takes a function of (watch), not {scenario!r:.60}.")
    if type(crashes) is not int or crashes < 1:
        raise DefinitionError(f"crashes= takes a whole number, 1 or more, not {crashes!r:.60}.")
    whole = Trial(())
    _play(scenario, whole)
    if not whole.boundaries:
        raise DefinitionError("The scenario gave no command to the agent that watch(agent, effects) returned.")
    expected = whole.witness.count()
    if not expected and any(each.returned for each in whole.witness.attempts):
        raise DefinitionError("A write was made, but effects() lists nothing, so a duplicate could not be seen.")

    violations = [Violation(kind, (), detail) for kind, detail in _faults(whole, whole, expected)]
    plans: deque[tuple[int, ...]] = deque((number,) for number in range(len(whole.boundaries)))
    trials = reconciled = 0
    while plans:
        trial = Trial(plan := plans.popleft())
        found: list[tuple[Kind, str]] = []
        try:
            _play(scenario, trial)
        except Exception as error:
            if all(trial.verdicts):  # once a write has been dropped, the story may rightly go another way
                found.append(("error", f"the scenario raised {error!r:.300}"))
        found[:0] = _faults(trial, whole, expected)
        violations += [Violation(kind, trial.crashes, detail) for kind, detail in found]
        trials, reconciled = trials + 1, reconciled + bool(trial.verdicts)
        if len(plan) < crashes:
            plans += [(*plan, number) for number in range(plan[-1] + 1, len(trial.boundaries))]
    return CrashReport(whole.boundaries, trials, reconciled, violations)


def _play(scenario: Callable[[Watch], Any], trial: Trial) -> None:
    try:
        if inspect.iscoroutine(played := scenario(Watch(trial))):
            import asyncio

            asyncio.run_coroutine_threadsafe(played, background_loop()).result()
    finally:
        trial.witness.wait()


def _faults(trial: Trial, whole: Trial, expected: int) -> Iterator[tuple[Kind, str]]:
    attempts, count = trial.witness.attempts, trial.witness.count()
    landings = Counter((each.key, each.name) for each in attempts if each.landed)
    doubled = [f"{name} took effect {times} times for one call" for (_, name), times in landings.items() if times > 1]
    tally = f"the services show {count} effects, and {expected} with no crash"
    paths, usual_paths = (sorted(filter(None, each.witness.paths.values())) for each in (trial, whole))
    is_undoing = paths != usual_paths and not all(trial.verdicts)  # a dropped write took a flow's `failed` edge
    if doubled or (count > expected and not is_undoing):
        yield "duplicate", "; ".join(doubled) or tally
    elif count < expected and all(trial.verdicts):
        yield "lost", tally
    if paths != usual_paths and all(trial.verdicts):
        went, usual = ("; ".join(map(" > ".join, each)) for each in (paths, usual_paths))
        yield "diverged", f"the flow went {went}, and with no crash {usual}"
    for attempt in attempts:
        alike = [e.needed for e in whole.witness.attempts if (e.name, e.arguments) == (attempt.name, attempt.arguments)]
        for scope in (attempt.needed | min(alike, key=len, default=frozenset())) - attempt.granted:
            who = f"someone with the {scope} scope" if scope else "the requester"
            yield "unapproved", f"{attempt.name}({attempt.arguments:.200}) ran without the approval of {who}"
