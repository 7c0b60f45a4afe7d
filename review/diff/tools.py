"""Changes to one tool."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ...core.data.plain import ordered, readable, shorten
from ...core.policy.strictness import is_as_demanding
from ..conditions import NEVER, When, any_of, implies, same_measure
from ..policy import Asking, ToolPolicy
from ..words import approver, approvers, asking, count, duration, listed
from .rules import rule_changes
from .verdicts import Found, Verdict, by_subset, callback, ceiling, code, setting

# What a tool does when the flag is set. Each lets it do more.
_FLAGS = {
    "idempotent": "sent again when its outcome is unknown",
    "repeatable": "allowed to repeat a write without asking",
    "polling": "allowed to repeat without counting as a loop",
}
# The sign of the change in a schema's keyword that accepts more.
_BOUNDS = {
    **dict.fromkeys(["maximum", "exclusiveMaximum", "maxLength", "maxItems"], 1),
    **dict.fromkeys(["minimum", "exclusiveMinimum", "minLength", "minItems"], -1),
}


def described(tool: ToolPolicy) -> str:
    if tool.agent:
        names = (name for name, each in tool.agent.tools.items() if not each.built_in)
        return f"sub-agent, with {listed(names) or 'no tools'}"
    return f"{tool.effect} tool, which {listed(map(asking, tool.asks)) or 'never asks'}"


def tool_changes(name: str, old: ToolPolicy, new: ToolPolicy) -> Found:
    if old.effect != new.effect:
        yield "looser" if new.effect == "read" else "tighter", f"{name} is now a {new.effect}, was a {old.effect}"
    elif old.result_checked != new.result_checked:
        verdict: Verdict = "tighter" if new.result_checked else "looser"
        yield verdict, f"the result of {name} is {'now' if new.result_checked else 'no longer'} checked"
    yield from _asks(name, old, new)
    if old.requires or new.requires:
        yield from rule_changes(name, old, new)
    else:
        yield from _condition(name, "is {} denied", old.deny or NEVER, new.deny or NEVER)
    for read, look_up in new.look_ups.items():
        if (before := old.look_ups.get(read)) and not (before.offered and look_up.offered):
            yield from code(f"{name}'s look-up {read}", before.code, look_up.code)
    yield from setting(f"the scope that {name} needs", old.scope, new.scope, "tighter", "looser")
    yield from setting(f"the owner of {name}", old.owner, new.owner, "tighter", "looser")
    yield from setting(f"the way that {name} ends a run", old.ends, new.ends, gone="looser")
    yield from ceiling(f"the timeout of {name}", old.timeout, new.timeout, duration)
    yield from ceiling(f"the retry limit of {name}", old.attempts, new.attempts, partial(count, noun="attempt"))
    waited, waits = (" to ".join(map(duration, each.waits)) for each in (old, new))
    yield from setting(f"the wait between attempts at {name}", waited, waits)
    for flag, what in _FLAGS.items():
        if (now := getattr(new, flag)) != getattr(old, flag):
            yield ("looser", f"{name} is now {what}") if now else ("tighter", f"{name} is no longer {what}")
    if old.key != new.key:
        was, now = (
            f"the same {listed(each.key)} in any run" if each.key else "the same call in one run" for each in (old, new)
        )
        yield by_subset(old.key or None, new.key or None), f"a repeat of {name} now means {now}, was {was}"
    if old.settles_within != new.settles_within:
        slow, quick = (math.inf if each.settles_within is None else each.settles_within for each in (old, new))
        was, now = ("never" if each == math.inf else f"after {duration(each)}" for each in (slow, quick))
        yield "looser" if quick < slow else "tighter", f"{name} is now presumed lost {now}, was {was}"
    yield from callback(f"the status check of {name}", old.status, new.status, "undecidable", "undecidable")
    yield from callback(f"the preview of {name}", old.preview, new.preview, "tighter", "looser")
    yield from parameter_changes(name, old.parameters, new.parameters)
    if old.description != new.description:
        yield "undecidable", f"the description of {name}, which the model reads, changed"
    yield from code(name, old.code, new.code)
    if old.child_scopes != new.child_scopes:
        was, now = ("all" if t.child_scopes is None else listed(t.child_scopes) or "none" for t in (old, new))
        yield by_subset(old.child_scopes, new.child_scopes), f"of the user's scopes {name} now gets {now}, was {was}"
    if bool(old.agent) != bool(new.agent):
        yield "looser" if new.agent else "undecidable", f"{name} is now a {described(new)}"


def _asks(name: str, old: ToolPolicy, new: ToolPolicy) -> Found:
    before, after = ({ask.by: [a for a in t.asks if a.by == ask.by] for ask in t.asks} for t in (old, new))
    gone, come = [by for by in before if by not in after], [by for by in after if by not in before]
    if len(gone) == len(come) == 1:
        verdict: Verdict = "undecidable" if come[0] else "looser"
        yield verdict, f"{name} is now approved by {approver(come[0])}, was by {approver(gone[0])}"
        before[come[0]] = before.pop(gone[0])
    everyone = after | before
    for by in everyone:
        was, now = before.get(by, []), after.get(by, [])
        verb = "{} asks" if len(everyone) == 1 else "{} asks " + approver(by)
        yield from _condition(name, verb, any_of(ask.when for ask in was), any_of(ask.when for ask in now))
        yield from _demands(name, was, now)
        lasted, lasts = ([ask.expires for ask in each] for each in (was, now))
        what = f"the time in which {approver(by)} can approve {name}"
        if len({*lasted}) == len({*lasts}) == 1:
            yield from ceiling(what, lasted[0], lasts[0], duration)
        elif was and now and (lasted != lasts or not all(map(_same_rule, was, now))):
            yield "undecidable", f"{what} may have changed"


def _demands(name: str, old: list[Asking], new: list[Asking]) -> Found:
    """How many people of one scope must agree, and whether another scope may answer in their place."""
    lost, gained = _eased(old, new), _eased(new, old)
    verdict: Verdict = "looser" if lost else "tighter"
    for was, now in lost or [(was, now) for now, was in gained]:
        before, after = (approvers(each.by, each.people, each.escalation) for each in (was, now))
        when = f" when {was.when.sentence}" if lost and len(old) > 1 and was.when.kind != "always" else ""
        when = f" when {now.when.sentence}" if not lost and len(new) > 1 and now.when.kind != "always" else when
        yield verdict, f"{name} is now approved by {after}{when}, was by {before}"


def _eased(asks: list[Asking], others: list[Asking]) -> list[tuple[Asking, Asking]]:
    """Each entry whose calls may now go to an entry that demands less, with that entry."""

    def outline(ask: Asking) -> dict[str, Any]:
        return {"scope": None, "people": ask.people, "escalation": ask.escalation}

    found = []
    for ask in asks:
        lesser = [each for each in others if not is_as_demanding(outline(each), outline(ask))]
        if lesser and not implies(ask.when, any_of(each.when for each in others if each not in lesser)):
            found.append((ask, next((each for each in lesser if _same_rule(ask, each)), lesser[0])))
    return found


def _same_rule(old: Asking, new: Asking) -> bool:
    return old.when.sentence == new.when.sentence or (implies(old.when, new.when) and implies(new.when, old.when))


def _condition(name: str, verb: str, old: When, new: When) -> Found:
    """For a condition that stops more calls as it holds more often. `verb` has a gap for "now" or "no longer"."""
    stops_as_much, stops_no_more = implies(old, new), implies(new, old)
    if stops_as_much and stops_no_more:
        was, now = ({each.sentence for each in side.leaves if each.kind == "rule"} for side in (old, new))
        if was - now and now - was:
            yield "undecidable", f'a rule of {name} now reads "{listed(sorted(now - was))}", and the model is told so'
        return
    is_looser = stops_no_more or implies(new, old, roughly=True)
    verdict: Verdict = "tighter" if stops_as_much else "looser" if is_looser else "undecidable"
    if old.sentence == new.sentence:
        pairs = zip(old.leaves, new.leaves, strict=False)
        if found := [
            each
            for was_, now_ in pairs
            for each in code(f'{name}\'s condition "{now_.sentence}"', was_.code, now_.code)
        ]:
            yield from found
            return
    if old.above and new.above and same_measure(old, new) and replace(old.above, limit=new.above.limit) == new.above:
        span = f"per {new.above.per}" if new.above.per != "run" else "in one run"
        limits = f"above {new.above.limit:f}, was {old.above.limit:f} ({new.above.measure} {span})"
        yield verdict, f"{name} {verb.replace('{}', 'now', 1)} {limits}"
    elif new == NEVER:
        yield verdict, f"{name} {verb.replace('{}', 'no longer', 1)}; before, {_how_often(old)}"
    else:
        yield verdict, f"{name} {verb.replace('{}', 'now', 1)} {_how_often(new)}; before, {_how_often(old)}"


def _how_often(when: When) -> str:
    return when.sentence if when == NEVER or when.kind == "always" else f"when {when.sentence}"


def parameter_changes(name: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> Found:
    before, after = (each if isinstance(each := side.get("properties"), dict) else {} for side in (old, new))
    for argument in after | before:
        if argument not in before or argument not in after:
            yield "undecidable", f"{name} {'now takes' if argument in after else 'no longer takes'} {argument}"
        else:
            yield from schema_changes(f"{name}'s argument {argument}", before[argument], after[argument])
    needed, needs = (
        [each for each in side.get("required", ()) if each in before and each in after] for side in (old, new)
    )
    rest = [{k: v for k, v in side.items() if k not in ("properties", "required")} for side in (old, new)]
    unlisted = [{*side.get("required", ())} - {*known} for side, known in ((old, before), (new, after))]
    if {*needed} != {*needs} or rest[0] != rest[1] or unlisted[0] != unlisted[1]:
        yield "undecidable", f"the arguments that {name} accepts changed"


def schema_changes(what: str, old: Any, new: Any) -> Found:
    if ordered(old) == ordered(new):
        return
    if not (isinstance(old, dict) and isinstance(new, dict)):
        yield "undecidable", f"the form of {what} changed"
        return
    for keyword in new | old:
        was, now = old.get(keyword), new.get(keyword)
        if (keyword in old, ordered(was)) == (keyword in new, ordered(now)):
            continue
        numbers = all(type(each) in (int, float, type(None)) for each in (was, now))
        verdict: Verdict = "undecidable"
        if keyword == "anyOf" and isinstance(was, list) and isinstance(now, list) and len(was) == len(now):
            yield from (found for pair in zip(was, now, strict=True) for found in schema_changes(what, *pair))
            continue
        if keyword == "enum" and all(isinstance(each, list | None) for each in (was, now)):
            values = [None if each is None else {*map(ordered, each)} for each in (was, now)]
            if values[0] == values[1]:
                continue
            verdict = by_subset(*values)
        elif numbers and keyword in _BOUNDS and was != now:
            verdict = "looser" if now is None or (was is not None and (now - was) * _BOUNDS[keyword] > 0) else "tighter"
        shown = [shorten(readable(side[keyword]), 80) if keyword in side else "not set" for side in (new, old)]
        yield verdict, f"the {keyword} of {what} is now {shown[0]}, was {shown[1]}"
