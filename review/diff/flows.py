"""Changes to a flow's stages. Those to its edges are in `moves`."""

import math
from collections.abc import Mapping

from ..policy import Policy
from ..procedure import FlowPolicy, Form, StagePolicy, Value
from ..words import approver, timer
from .moves import Ground, move_changes
from .tools import parameter_changes, schema_changes
from .verdicts import Found, Verdict, code, setting

_KINDS = {"Talk": "a conversation", "Do": "a step", "Wait": "a wait", "End": "an ending"}


def flow_changes(old: Policy, new: Policy) -> Found:
    if old.flow and new.flow:
        yield from _flow(Ground(old, old.flow), Ground(new, new.flow))
    elif old.flow:
        yield "looser", f"it no longer follows the flow {old.flow.name}, so any tool can be called at any time"
    elif new.flow:
        yield "undecidable", f"it now follows the flow {new.flow.name}"


def _flow(old: Ground, new: Ground) -> Found:
    before, after = old.flow, new.flow
    if before.start != after.start:
        skips = after.start in before.stages
        yield "looser" if skips else "undecidable", f"the flow now starts at {after.start}, was at {before.start}"
    for name in after.stages | before.stages:
        if name not in after.stages:
            if not before.stops_at(name):
                yield _on_removing(name, before, after), f"the stage {name} was removed"
        elif name in before.stages:
            yield from _stage(name, old, new)
        elif not after.stops_at(name):  # the edges that lead to a mere stop say all
            stage = after.stages[name]
            yield "undecidable", f"{name} is a new stage, {_KINDS[stage.kind]}"
            yield from (("looser", f"{tool} can now be called in {name}") for tool in stage.tools)
    yield from move_changes(old, new)
    for name in (name for name in after.look_ups if name in before.look_ups and name not in new.policy.tools):
        yield from code(f"the flow's look-up {name}", before.look_ups[name], after.look_ups[name])
    if old.policy.name == new.policy.name:
        yield from setting("the flow's name", before.name, after.name)


def _on_removing(name: str, old: FlowPolicy, new: FlowPolicy) -> Verdict:
    """A stage that is gone with all that led to it takes runs away. One that runs now pass by held them back."""
    gone = old.stages.keys() - new.stages.keys()
    going_on = {(move.source, move.outcome) for move in new.moves if not new.stops_at(move.target)}
    entries = [move.target for move in old.moves if move.target in gone and (move.source, move.outcome) in going_on]
    if name in old.onward(*entries, *({old.start} & gone), by=lambda move: move.target in gone):
        return "looser" if old.stages[name].kind in ("Talk", "Wait") else "undecidable"
    return "tighter"


def _stage(name: str, old: Ground, new: Ground) -> Found:
    was, now = old.flow.stages[name], new.flow.stages[name]
    if was.kind != now.kind:
        yield "undecidable", f"{name} is now {_KINDS[now.kind]}, was {_KINDS[was.kind]}"
    for tool in dict.fromkeys([*now.tools, *was.tools]):
        if tool not in was.tools:
            yield "looser", f"{tool} can now be called in {name}"
        elif tool not in now.tools:
            yield old.on_losing(name, tool), f"{tool} can no longer be called in {name}"
    yield from _exits(name, was, now, old)
    if was.kind == now.kind == "Do" and was.tools == now.tools:
        for argument, before, after in _changed(was.arguments, now.arguments):
            yield "undecidable", f"{name} now gives {now.tools[0]} {_instead(f'as its {argument}', before, after)}"
    yield from _timer(name, was, now, new)
    yield from _event(name, was, now)
    if was.instructions != now.instructions:
        yield "undecidable", f"the instructions of {name} changed"
    if was.say != now.say:
        said, says = ("what the model chooses" if each is None else f'"{each}"' for each in (was.say, now.say))
        yield "undecidable", f"{name} now says {says}, was {said}"
    else:
        for gap, before, after in _changed(was.said, now.said):
            yield "undecidable", f"{name} now says {_instead(f'for {{{gap}}}', before, after)}"
    if was.status and now.status and was.status != now.status:
        verdict: Verdict = "looser" if now.status == "completed" or was.status == "escalated" else "undecidable"
        yield verdict, f"{name} now ends the run as {now.status}, was as {was.status}"


def _exits(name: str, was: StagePolicy, now: StagePolicy, old: Ground) -> Found:
    for exit in now.exits | was.exits:
        if exit not in was.exits:
            yield "looser", f"the model can now leave {name} by {exit}, on its own word"
        elif exit not in now.exits:
            yield old.on_losing(name, exit), f"the model can no longer leave {name} by {exit}"
        else:
            before, after = was.exits[exit], now.exits[exit]
            if before.when != after.when:
                yield "undecidable", f'the exit {exit} of {name} now reads "{after.when}", was "{before.when}"'
            yield from _form(f"the exit {exit}", before.form, after.form)


def _form(what: str, old: Form, new: Form) -> Found:
    # A model's docstring and name are no part of what it accepts.
    was, now = ({k: v for k, v in each.schema.items() if k not in ("title", "description")} for each in (old, new))
    if was and not now:
        yield "looser", f"{what} can now be anything"
    elif now and not was:
        yield "undecidable", f"{what} now has a type, by which rules will read it"
    else:
        yield from (parameter_changes if "properties" in was and "properties" in now else schema_changes)(
            what, was, now
        )
    if old.checks and new.checks:
        yield from code(f"the validators of {what}", old.checks, new.checks)
    elif old.checks or new.checks:
        yield ("looser", f"{what} has lost its validators") if old.checks else ("undecidable", f"{what} has validators")


def _event(name: str, was: StagePolicy, now: StagePolicy) -> Found:
    if was.by != now.by:
        verdict: Verdict = "looser" if was.by and not now.by else "undecidable"
        if now.by and not was.by and was.event == now.event:
            verdict = "tighter"
        before, after = (approver(each) if each else "no member of staff" for each in (was.by, now.by))
        yield verdict, f"{name} is now decided by {after}, was by {before}"
    if was.event != now.event:
        yield "undecidable", f"{name} now waits for {now.event or 'no event'}, was for {was.event or 'no event'}"
    if not (was.payload and now.payload):
        return
    yield from _form(f"the payload of {now.event}", was.payload, now.payload)
    for field, old, new in _changed(was.match, now.match):
        if old and new:
            yield "undecidable", f"{name} now needs {_instead(f'as the {field} of {now.event}', old, new)}"
        elif new:
            yield "tighter", f"{name} now takes {now.event} only if its {field} is {new.words}"
        elif old:
            yield "looser", f"{name} now takes {now.event} whatever its {field}; before, that had to be {old.words}"


def _timer(name: str, was: StagePolicy, now: StagePolicy, new: Ground) -> Found:
    if was.seconds == now.seconds and _is_same(was.until, now.until):
        return
    verdict: Verdict = "undecidable"
    if not (was.until or now.until):
        targets = [move.target for move in new.flow.leaving[name] if move.outcome == "timeout"]
        acts_after = any(map(new.can_act_from, targets))
        if (now.seconds or math.inf) < (was.seconds or math.inf):
            verdict = "tighter" if all(map(new.flow.stops_at, targets)) else "looser" if acts_after else "undecidable"
        elif not acts_after:
            verdict = "looser"
        elif not new.can_act_in(name, but="timeout"):
            verdict = "tighter"
    yield verdict, f"{name} now waits {timer(now)}, was {timer(was)}"


def _is_same(old: Value | None, new: Value | None) -> bool:
    return old is new if old is None or new is None else old.meaning is not None and old.meaning == new.meaning


def _changed(old: Mapping[str, Value], new: Mapping[str, Value]) -> list[tuple[str, Value | None, Value | None]]:
    return [(key, old.get(key), new.get(key)) for key in {**new, **old} if not _is_same(old.get(key), new.get(key))]


def _instead(role: str, old: Value | None, new: Value | None) -> str:
    was, now = (each.words if each else "nothing" for each in (old, new))
    return f"{now} {role}, {'worked out in another way' if was == now else f'was {was}'}"
