"""Whether any run reaches a goal, by predicate abstraction.

States are told apart only by their stage and by a few tests. That leaves finitely many, and all that can be reached
are listed, with the solver saying where each step can lead. If the goal can hold in none of them, the list is an
inductive invariant, and a proof for runs of any length. If it can, the shortest path there is checked step by step.
Either it is a real one, or the steps that stand in its way supply more tests, and the listing starts again.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import z3

from .logic import Deadline, Expr, GaveUp, Solver, Truth, both, either, formula, greatest, no, real, replaced, variables
from .scenes import Scene
from .steps import BEFORE, Step, System
from .values import Value

MAX_STATES = 200_000
MAX_ROUNDS = 150
MAX_ADDED = 12  # the calls by which a path may be mended
_PATIENCE = (5, 10, 20, 40, 80)  # the rounds after which that is tried, though there are more tests to add
Answers = frozenset[tuple[int, bool]]  # to the tests, by their places
Place = tuple[str, Answers]


class Test(NamedTuple):
    formula: Expr  # of the state, and of what the goal's own step will choose
    reads: frozenset[str]
    stages: set[str]  # those in which it is of interest


class Played(NamedTuple):
    """A scene at its place in a path. `pairs` turn its formulas into those of that place."""

    scene: Scene
    pairs: list[tuple[Expr, Expr]]
    state: dict[str, Expr]  # before it

    def at(self, expr: Expr) -> Expr:
        return replaced(expr, self.pairs)


class Search:
    """`goal` is a scene with the prefix "g", which may be played in any of `stages`."""

    def __init__(self, system: System, goal: Scene, stages: Collection[str], deadline: Deadline) -> None:
        self._system, self._goal, self._stages, self._deadline = system, goal, set(stages), deadline
        self._tests: list[Test] = []
        self._places: dict[int, int] = {}  # of the tests, by the ids of their formulas
        self._matches = [each for moment in goal.moments for each in moment.matches]
        self._timeless = both(*(fact for fact in goal.algebra.facts if not _of_state(variables(fact))))
        self._useful = frozenset().union(*map(system.leading_to, stages))
        self._is_tame = False
        self.path: list[Played] = []  # by which the model of the agent reaches the goal
        self._solvers: dict[object, tuple[Solver, dict[int, Expr], dict[int, Expr]]] = {}
        self._successors: dict[object, list[Answers]] = {}
        self._barred: set[tuple[Place, Step | None]] = set()

    def is_reachable(self) -> bool:
        """False is a proof. True only says that the model of the agent has such a run."""
        if not Solver(self._deadline, self._goal.guard, self._goal.facts).allows():
            return False
        self.path = next(self._paths(), [])
        return bool(self.path)

    def stories(self) -> Iterator[list[Played]]:
        """Paths that a replay could act out, shortest first. That there are none proves nothing."""
        self._is_tame, self._solvers, self._successors = True, {}, {}
        if Solver(self._deadline, self._goal.guard, self._goal.facts, self._goal.hints).allows():
            yield from self._paths()

    def _paths(self) -> Iterator[list[Played]]:
        for number in range(MAX_ROUNDS):
            if (path := self._shortest()) is None:
                return
            steps = [step for _, step in path if step]
            played = self._played(steps)
            blamed = self._obstacles(played)
            is_refined = bool(blamed) and self._refine(path, played, blamed)
            if not blamed:
                yield played
            elif (not is_refined or number in _PATIENCE) and (mended := self._mended(steps)):
                yield mended
            if is_refined:
                self._barred.clear()
                continue
            if not self._is_tame:
                raise GaveUp("no invariant was found")
            self._barred.add(path[max(blamed, default=max(len(path) - 2, 0))])
        raise GaveUp("no invariant was found")

    # Listing the states

    def _shortest(self) -> list[tuple[Place, Step | None]] | None:
        start: Place = BEFORE, frozenset()
        came_from: dict[Place, tuple[Place, Step] | None] = {start: None}
        ahead = deque([start])
        watched = frozenset().union(*(test.reads for test in self._tests))
        while ahead:
            stage, answers = place = ahead.popleft()
            self._deadline.left()
            if stage in self._stages and (place, None) not in self._barred and self._after(self._goal, answers, None):
                path: list[tuple[Place, Step | None]] = [(place, None)]
                while last := came_from[path[-1][0]]:
                    path.append(last)
                return path[::-1]
            for step in self._system.leaving[stage]:
                if step.target not in self._useful or (step.is_for_stories and not self._is_tame):
                    continue
                changes = self._system.memory.of(step.tool) if step.tool else step.only_changes
                if (place, step) in self._barred or ((step.tool or changes) and watched.isdisjoint(changes)):
                    continue
                for after in self._after(self._system.scene(step), answers, step.target):
                    if (step.target, after) not in came_from:
                        came_from[step.target, after] = place, step
                        ahead.append((step.target, after))
            if len(came_from) > MAX_STATES:
                raise GaveUp("there are too many states to list")
        return None

    def _after(self, scene: Scene, answers: Answers, target: str | None) -> list[Answers]:
        """What the tests of the target stage may say after the scene, given what they said before it."""
        tests, known = self._tests, dict(answers)
        kept = [place for place, test in enumerate(tests) if target in test.stages]
        changed = tuple(it for it in kept if it not in known or not tests[it].reads.isdisjoint(scene.state))
        reads = scene.reads.union(*(tests[place].reads for place in changed))
        given = frozenset(each for each in answers if not tests[each[0]].reads.isdisjoint(reads))
        if (scene, changed, given) not in self._successors:
            self._successors[scene, changed, given] = list(self._solve(scene, changed, given))
        same = frozenset((place, known[place]) for place in kept if place not in changed)
        return [same | each for each in self._successors[scene, changed, given]]

    def _solve(self, scene: Scene, changed: tuple[int, ...], given: Answers) -> Iterator[Answers]:
        if not changed and z3.is_true(scene.guard):
            yield frozenset()
            return
        if scene not in self._solvers:
            hints = scene.hints if self._is_tame else True
            self._solvers[scene] = Solver(self._deadline, scene.guard, scene.facts, self._timeless, hints), {}, {}
        solver, before, after = self._solvers[scene]
        for place, _ in given:
            if place not in before:
                before[place] = z3.Bool(f"before{place}")
                solver.add(before[place] == self._tests[place].formula)
        for place in changed:
            if place not in after:
                after[place] = z3.Bool(f"after{place}")
                solver.add(after[place] == self._in(scene.state, self._tests[place].formula, self._tests[place].reads))
        assumed = [before[place] if answer else no(before[place]) for place, answer in given]
        while solver.allows(assumed):
            model = solver.model() if changed else None
            found = frozenset((it, z3.is_true(model.eval(after[it], True))) for it in changed if model is not None)
            yield found
            if not changed:
                return
            assumed.append(solver.switch(either(*(no(after[it]) if answer else after[it] for it, answer in found))))

    def _in(self, state: dict[str, Expr], expr: Expr, reads: Collection[str]) -> Expr:
        return replaced(
            expr, [(self._system.memory.cells[name].variable, state[name]) for name in reads if name in state]
        )

    # Checking a path

    def _played(self, steps: Sequence[Step]) -> list[Played]:
        state: dict[str, Expr] = {}
        played, cells = [], self._system.memory.cells
        for place, scene in enumerate([*map(self._system.scene, steps), self._goal]):
            pairs = [(cells[name].variable, state[name]) for name in scene.reads if name in state]
            if scene is not self._goal:
                pairs += [
                    (each, z3.Const(f"{each.decl().name()}@{place}", each.sort())) for each in scene.algebra.inputs
                ]
            played.append(here := Played(scene, pairs, state))
            state = state | {name: here.at(value) for name, value in scene.state.items()}
        return played

    def _obstacles(self, played: Sequence[Played]) -> list[int]:
        """The places of steps that cannot all be taken. It is empty if the path is a real one."""
        solver, blamed = Solver(self._deadline), set()
        switches = {}
        for place, each in enumerate(played):
            scene = each.scene
            switches[place] = solver.switch(each.at(both(scene.guard, scene.facts, not self._is_tame or scene.hints)))
        while not solver.allows(switches.values()):
            core = [list(switches)[at] for at in solver.to_blame(list(switches.values()))]
            blamed.update(core)
            del switches[max(core)]
        return sorted(blamed)

    def _taken(self, steps: Sequence[Step]) -> int:
        """How many of the steps, and then the goal, can be taken one after another."""
        solver, played = Solver(self._deadline), self._played(steps)
        for place, each in enumerate(played):
            solver.add(each.at(both(each.scene.guard, each.scene.facts, not self._is_tame or each.scene.hints)))
            if not solver.allows():
                return place
        return len(played)

    def _mended(self, steps: list[Step], room: int = MAX_ADDED) -> list[Played] | None:
        """A real path, made by adding calls that a blocked step's rules ask about. No test may tell of those."""
        if (blocked := self._taken(steps)) > len(steps):
            return self._played(steps)
        scene = self._system.scene(steps[blocked]) if steps[blocked:] else self._goal
        asked = [tool for moment in scene.moments for tool, _ in moment.matches]
        asked += [scene.offer.tool.name] if scene.offer and any(it.sums for it in scene.moments) else []
        calls: dict[str, tuple[int, Step]] = {}  # each at the last place where it can be made
        for place, stage in enumerate((it.target for it in steps[:blocked]), 1):
            offered = (it for it in self._system.leaving[stage] if it.tool in asked)
            calls |= {it.tool: (place, it) for it in offered if it.tool and not self._is_indirect(it, calls)}
        singles = [[each] for each in calls.values()]
        choices = [*singles, *([list(calls.values())] if singles[1:] else [])]
        for added in (choice * times for times in range(1, 7) for choice in choices if len(choice) * times <= room):
            longer = list(steps)
            for place, step in sorted(added, key=lambda it: -it[0]):
                longer.insert(place, step)
            if self._taken(longer) > blocked + len(added):
                return self._mended(longer, room - len(added))
        return None

    def _is_indirect(self, step: Step, found: Collection[str | None]) -> bool:
        offer = self._system.scene(step).offer
        return step.tool in found and offer is not None and bool(offer.via)

    def _refine(self, path: Sequence[tuple[Place, Step | None]], played: Sequence[Played], blamed: list[int]) -> bool:
        """Add the tests that the steps in the way are decided by, and tell whether any was new."""
        tests, numbers = [], []
        for at in filter(None, reversed(blamed)):
            (stage, _), step = path[at]
            stages = self._system.leading_to(stage) if step else self._useful
            for scene in self._views(step) if step else [self._goal]:
                for moment in scene.moments:
                    tests += [(test, stages) for test in moment.tests]
                    numbers += [(term, stages, True) for term in moment.counts]
                    numbers += [(term, stages, False) for term in moment.sums]
                tests += [(test, stages) for test in scene.tests]

        def add(tests: Iterable[tuple[Truth, Collection[str]]]) -> bool:
            return sum(self._add(test, stages) for test, stages in tests) > 0

        def add_bounds(numbers: Iterable[tuple[Expr, Collection[str], bool]]) -> bool:
            return add(
                (term <= it, stages)
                for term, stages, is_count in numbers
                if _can_be_a_test(names := variables(term))
                for it in self._bounds(term, names, played, is_count)
            )

        # Each test may double the states, so those about the variables at issue are tried alone first.
        is_at_issue = self._is_at_issue(played)
        if add(it for it in tests if is_at_issue(it[0])) or add_bounds(it for it in numbers if is_at_issue(it[0])):
            return True
        is_new = add(tests)
        for (stage, _), step in path[1:]:
            if step and any(not test.reads.isdisjoint(self._system.scene(step).state) for test in self._tests):
                is_new |= (
                    sum(self._add(it, self._system.leading_to(stage)) for it in self._system.scene(step).tests) > 0
                )
        if is_new:
            return True
        is_new = add_bounds(numbers)
        if not is_new and len(blamed) < len(path):
            return self._refine(path, played, list(range(len(path))))
        goal = both(self._goal.guard, not self._is_tame or self._goal.hints)
        return is_new or any([self._add(goal, self._useful), self._add_earlier_forms(path, played)])

    def _is_at_issue(self, played: Sequence[Played]) -> Callable[[Truth], bool]:
        """Whether a formula reads only variables of those needs of a path that cannot be met together."""
        solver = Solver(self._deadline, *(it.at(it.scene.facts) for it in played))
        needs = [(it, formula(need)) for it in played for need in it.scene.needs if need is not True]
        switches = [solver.switch(it.at(need)) for it, need in needs]
        core = [] if solver.allows(switches) else solver.to_blame(switches)
        names = frozenset().union(*(variables(needs[at][1]) for at in core))
        return lambda test: _of_state(variables(formula(test))) <= names

    def _views(self, step: Step) -> Iterator[Scene]:
        """The step again, with arguments that are those of the goal, or those by which a test picks out a call."""
        scene = self._system.scene(step)
        yield scene
        if scene.offer:
            picked = [given for tool, given in self._matches if tool == scene.offer.tool.name and given]
            for given in [{}, *picked[:8]]:
                if given := {
                    name: it for name, it in (self._goal.arguments | given).items() if name in scene.arguments
                }:
                    step.play(view := Scene(self._system, given=given))
                    self._learn_matches(view)
                    yield view
        self._learn_matches(scene)

    def _learn_matches(self, scene: Scene) -> None:
        def signature(tool: str, given: dict[str, Value]) -> object:
            return tool, [(name, value.x.get_id()) for name, value in given.items()]

        for tool, given in (each for moment in scene.moments for each in moment.matches):
            is_fixed = all(name[0] != "i" for value in given.values() for name in variables(value.x))
            if is_fixed and all(signature(tool, given) != signature(*each) for each in self._matches):
                self._matches.append((tool, given))

    def _bounds(self, term: Expr, names: frozenset[str], played: Sequence[Played], is_count: bool) -> Iterator[Expr]:
        """The most that a number can be after each step of the path that changes it."""
        changes = [at for at in range(1, len(played) - 1) if not names.isdisjoint(played[at].scene.state)]
        if is_count:
            yield from map(real, range(2 * len(changes) + 1))
            return
        yield real(0)
        for at in changes:
            before = [
                it.at(both(it.scene.guard, it.scene.facts, not self._is_tame or it.scene.hints))
                for it in played[: at + 1]
            ]
            if (most := greatest(self._deadline, self._in(played[at + 1].state, term, names), *before)) is not None:
                yield real(most)

    def _add_earlier_forms(self, path: Sequence[tuple[Place, Step | None]], played: Sequence[Played]) -> bool:
        """A value may pass from one call's result to another's argument. Test it in each of its earlier forms."""
        is_new = False
        for (stage, _), step in path[1:]:
            for view in self._views(step) if step and len(self._tests) < 60 else ():
                for test in list(self._tests):
                    if not test.reads.isdisjoint(view.state):
                        earlier = z3.simplify(self._in(view.state, test.formula, test.reads))
                        is_new |= self._add(earlier, self._system.leading_to(stage))
        return is_new

    def _add(self, test: Truth, stages: Collection[str]) -> bool:
        if isinstance(test, bool):
            return False
        test = z3.simplify(test)
        test = test.arg(0) if z3.is_not(test) else test
        if test.get_id() not in self._places:
            if not _can_be_a_test(names := variables(test)):
                return False
            self._places[test.get_id()] = len(self._tests)
            self._tests.append(Test(test, _of_state(names), set()))
        known = self._tests[self._places[test.get_id()]].stages
        is_new = not known.issuperset(stages)
        known.update(stages)
        return is_new


def _of_state(names: frozenset[str]) -> frozenset[str]:
    return frozenset(name for name in names if name[0] == "s")


def _can_be_a_test(names: frozenset[str]) -> bool:
    return bool(_of_state(names)) and all(name[0] != "i" for name in names)
