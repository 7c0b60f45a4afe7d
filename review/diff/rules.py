"""Changes to what a tool requires and denies, rule by rule."""

from collections.abc import Hashable
from dataclasses import dataclass

from ...core.policy.implication import Claim, all_of, follows
from ..conditions import When
from ..policy import ToolPolicy
from .verdicts import Found, Verdict, code

_SUBJECTS = ("arg", "field", "lookup", "result", "called", "count", "total", "code")


@dataclass(frozen=True, eq=False)
class _Rule:
    when: When
    is_required: bool
    passes: Claim

    def said(self, adverb: str) -> str:
        verb = f"{adverb} requires that" if self.is_required else f"is {adverb} denied when"
        return f"{verb} {self.when.sentence}"

    @property
    def subjects(self) -> set[Hashable]:
        return {each for each in self.passes.walk() if each.kind in _SUBJECTS}


def rule_changes(name: str, old: ToolPolicy, new: ToolPolicy) -> Found:
    """A rule that the other side's rules imply is no change, wherever it stands and whatever it is called."""
    before, after = ([_Rule(rule, truth, rule.claim(truth)) for rule, truth in tool.denials] for tool in (old, new))
    lost, gained = _not_implied(before, after), _not_implied(after, before)
    gone, come = _not_among(before, after), _not_among(after, before)
    paired: set[_Rule] = set()
    for was in lost:
        if now := next((each for each in come if follows(was.passes, each.passes, roughly=True)), None):
            yield _replaced("looser", name, was, now)
        elif now := _successor(was, [each for each in gained if each not in paired]):
            leaves = zip(was.when.leaves, now.when.leaves, strict=False)
            edits = [it for a, b in leaves for it in code(f'{name}\'s condition "{b.sentence}"', a.code, b.code)]
            is_reworded = was.when.sentence != now.when.sentence
            yield from edits if edits and not is_reworded else [_replaced("undecidable", name, was, now)]
        else:
            yield "looser", f"{name} {was.said('no longer')}"
            continue
        paired.add(now)
    for now in (each for each in gained if each not in paired):
        weaker = next((each for each in gone if follows(now.passes, each.passes)), None)
        yield _replaced("tighter", name, weaker, now) if weaker else ("tighter", f"{name} {now.said('now')}")


def _not_implied(rules: list[_Rule], others: list[_Rule]) -> list[_Rule]:
    together = all_of(each.passes for each in others)
    return [each for each in rules if not follows(together, each.passes)]


def _not_among(rules: list[_Rule], others: list[_Rule]) -> list[_Rule]:
    claims = {each.passes for each in others}
    return [each for each in rules if each.passes not in claims]


def _successor(was: _Rule, rules: list[_Rule]) -> _Rule | None:
    """The rule that reads the same, or else the one that is about most of the same things."""

    def likeness(rule: _Rule) -> tuple[bool, int]:
        return rule.when.sentence == was.when.sentence, len(rule.subjects & was.subjects)

    return max((each for each in rules if any(likeness(each))), key=likeness, default=None)


def _replaced(verdict: Verdict, name: str, was: _Rule, now: _Rule) -> tuple[Verdict, str]:
    before = "it required that" if was.is_required else "it was denied when"
    return verdict, f"{name} {now.said('now')}; before, {before} {was.when.sentence}"
