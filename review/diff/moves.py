"""Changes to a flow's edges.

An edge that is taken less often is not always tighter: the run then takes a later edge, or stays where it can go on
calling tools. So a change is tighter only if what happens instead is a stop, or could have happened anyway.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from ...core.policy.implication import follows
from ..conditions import ALWAYS, When
from ..policy import Policy
from ..procedure import FlowPolicy, Move
from ..table import reachable
from ..words import occasion
from .verdicts import Found, Verdict, code


@dataclass(frozen=True)
class Ground:
    """One side of a diff, and what can happen from each of its stages."""

    policy: Policy
    flow: FlowPolicy

    def _has_write(self, stage: str) -> bool:
        tools = (self.policy.tools[name] for name in self.flow.stages[stage].tools)
        return any(tool.effect == "write" or tool.agent for tool in tools)

    @cached_property
    def _acting(self) -> set[str]:
        sources = defaultdict(list)
        for move in self.flow.moves:
            sources[move.target].append(move.source)
        return reachable(filter(self._has_write, self.flow.stages), sources.__getitem__)

    def can_act_from(self, stage: str) -> bool:
        """Whether a write can be made in this stage or after it."""
        return stage in self._acting

    def can_act_in(self, stage: str, but: str) -> bool:
        """Whether a run that stays in this stage can come to a write, other than by this outcome."""
        others = (move.target for move in self.flow.leaving[stage] if move.outcome != but)
        return self._has_write(stage) or any(map(self.can_act_from, others))

    def may_stay(self, stage: str, outcome: str) -> bool:
        """Whether staying after this outcome gives the model nothing new. It could always have left an exit alone."""
        here = self.flow.stages[stage]
        if here.kind == "End":
            return True
        if (
            outcome in here.exits
            and self.on_losing(stage, outcome) == "tighter"
            and outcome not in self.policy.remembered
        ):
            return True
        return not self.can_act_in(stage, but=outcome)

    def on_losing(self, stage: str, outcome: str) -> Verdict:
        """The verdict on taking a tool or an exit away, which may have been how a user stopped what comes next."""
        leaving = self.flow.leaving[stage]
        targets = [move.target for move in leaving if move.outcome == outcome]
        unasked = (move.target for move in leaving if move.outcome in ("timeout", "arrived"))
        is_a_way_out = targets and (any(map(self.can_act_from, unasked)) or any(map(self.flow.stops_at, targets)))
        return "undecidable" if is_a_way_out else "tighter"


def move_changes(old: Ground, new: Ground) -> Found:
    routes: dict[tuple[str, str], tuple[list[Move], list[Move]]] = defaultdict(lambda: ([], []))
    for side, flow in enumerate((old.flow, new.flow)):
        for move in flow.moves:
            routes[move.source, move.outcome][side].append(move)
    for (source, outcome), (before, after) in routes.items():
        if source in new.flow.stages and (after or _can_give(new.flow, source, outcome)):
            yield from _Outcome(old, new, before, after).changes()


def _can_give(flow: FlowPolicy, source: str, outcome: str) -> bool:
    """Whether the stage still has an outcome that needs no edge. The loss of any other is told with its stage."""
    stage = flow.stages[source]
    optional = {"Do": ["declined"], "End": ["message", "handed_back"]}.get(stage.kind)
    return outcome in (optional or [*stage.tools, *["failed"] * bool(stage.tools)])


@dataclass(frozen=True)
class _Outcome:
    """The edges that one outcome of one stage tries, in order."""

    old: Ground
    new: Ground
    before: list[Move]
    after: list[Move]

    def changes(self) -> Found:
        gone, come = list(self.before), list(self.after)
        pairs: list[tuple[Move, Move]] = []
        for is_alike in (_is_same, lambda was, now: was.target == now.target, _has_same_guard):
            for now in list(come):
                if was := next((each for each in gone if is_alike(each, now)), None):
                    gone.remove(was)
                    come.remove(now)
                    pairs.append((was, now))
        places = sorted((self.before.index(was), self.after.index(now)) for was, now in pairs)
        if places != sorted(places, key=lambda pair: pair[1]):
            yield "undecidable", f"{self._where(self.new, self.after[0])}, the guards are tried in another order"
        for was, now in pairs:
            if not _is_same(was, now):
                yield from self._guarded(was, now) if was.target == now.target else self._redirected(was, now)
        for now in come:
            yield self._on_more_often(now, None), f"{self._where(self.new, now)}, the run now goes {_leading(now)}"
        for was in gone:
            verdict = self._on_less_often(was, self.old, self.after)
            yield verdict, f"{self._where(self.old, was)}, the run no longer goes {_leading(was)}"

    def _where(self, side: Ground, move: Move) -> str:
        return f"in {move.source}, when {occasion(side.flow, move)}"

    def _redirected(self, was: Move, now: Move) -> Found:
        verdict: Verdict = "undecidable"
        if self._only_stops(now):
            verdict = "undecidable" if self.old.flow.stops_at(was.target) else "tighter"
        elif self.old.flow.stops_at(was.target) or now.target in self.old.flow.onward(was.target):
            verdict = "looser"
        yield verdict, f"{self._where(self.new, now)}, the run now goes {_leading(now)}, was to {was.target}"

    def _guarded(self, was: Move, now: Move) -> Found:
        old, new = was.guard or ALWAYS, now.guard or ALWAYS
        if old.sentence == new.sentence:
            leaves = zip(old.leaves, new.leaves, strict=False)
            if edits := [it for a, b in leaves for it in code(f'the guard "{b.sentence}"', a.code, b.code)]:
                yield from edits
                return
        verdict: Verdict = "undecidable"
        if _holds_whenever(new, old):
            verdict = self._on_more_often(now, old)
        elif _holds_whenever(old, new):
            verdict = self._on_less_often(now, self.new, self.after[self.after.index(now) + 1 :])
        how = _leading(now) if now.guard else f"to {now.target} in every case"
        before = f"if {old.sentence}" if was.guard else "in every case"
        yield verdict, f"{self._where(self.new, now)}, the run now goes {how}; before, {before}"

    def _on_more_often(self, move: Move, old: When | None) -> Verdict:
        if not self.new.flow.stops_at(move.target):
            return "looser"
        later, guard = self.after[self.after.index(move) + 1 :], move.guard or ALWAYS
        # A guard that is unknown hides the later edges, and one that was unknown hid them.
        reveals = later and old and not follows(guard.claim(False), old.claim(False))
        hides = later and self._stays(move) and not self.new.may_stay(move.source, move.outcome)
        is_always_known = all(
            it.kind in ("<", "<=", "count", "constant", "and", "or") for it in guard.claim(True).walk()
        )
        return "tighter" if self._only_stops(move) and not reveals and (is_always_known or not hides) else "undecidable"

    def _on_less_often(self, move: Move, side: Ground, instead: list[Move]) -> Verdict:
        if side.flow.stops_at(move.target):
            return "looser"
        if (
            self.new.flow.stages[move.source].kind == "Do" and not self.after
        ):  # "declined" now takes the edge of "failed"
            return "undecidable"
        is_safe = not self._stays(move) or self.new.may_stay(move.source, move.outcome)
        return "tighter" if is_safe and all(map(self._only_stops, instead)) else "undecidable"

    def _stays(self, move: Move) -> bool:
        """Whether the run stays in its stage when no guard holds."""
        return self.new.flow.stages[move.source].kind != "Do" and move.outcome != "timeout"

    def _only_stops(self, move: Move) -> bool:
        """Whether the edge ends the run. After a step, only an ending that staff hear of leaves nothing half done."""
        flow = self.new.flow
        is_heard = flow.stages[move.target].status == "escalated" or flow.stages[move.source].kind != "Do"
        return flow.stops_at(move.target) and is_heard


def _holds_whenever(wide: When, narrow: When) -> bool:
    return wide == ALWAYS or follows(narrow.claim(True), wide.claim(True))


def _has_same_guard(was: Move, now: Move) -> bool:
    if not (was.guard and now.guard):
        return was.guard is now.guard
    claims = [(was.guard.claim(truth), now.guard.claim(truth)) for truth in (True, False)]
    return all(follows(one, other) and follows(other, one) for one, other in claims)


def _is_same(was: Move, now: Move) -> bool:
    return was.target == now.target and _has_same_guard(was, now)


def _leading(move: Move) -> str:
    return f"to {move.target} if {move.guard.sentence}" if move.guard else f"to {move.target}"
