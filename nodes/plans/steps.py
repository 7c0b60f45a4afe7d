"""A plan: steps whose arguments may refer to earlier steps' results."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

from ...core.data.plain import plain, readable
from ...core.policy.built_in import built_in
from ...core.policy.call import Invalid
from ...core.policy.likeness import names_a_target

MAX_STEPS = 1000

_REFERENCE = re.compile(r"\$\{([\w-]+)((?:\.[^.{}]+)*)\}")
_STEP = {
    "type": "object",
    "properties": {
        "id": {"type": "string"},
        "tool": {"type": "string"},
        "arguments": {"type": "object"},
        "after": {"type": "array", "items": {"type": "string"}, "description": "Other steps that must succeed first."},
        "expect": {"type": "object", "description": "Fields that the result must have for the plan to go on."},
    },
    "required": ["id", "tool"],
    "additionalProperties": False,
}

plan_tool = built_in(
    "plan",
    "Run several tool calls as one plan; prefer this to calling tools turn by turn. Each step starts as soon as the "
    'steps it needs are done. In arguments, "${a}" stands for the result of step a, and "${a.items.0.id}" for a part '
    "of it. If a step fails or is not as expected, no more start, and you get what happened so far.",
    lambda state, steps: "A plan must be the only call of its turn. This one was not run.",
    steps={"type": "array", "items": _STEP},
)


@dataclass(frozen=True)
class PlanStep:
    id: str
    tool: str
    arguments: Mapping[str, Any]
    expect: Mapping[str, Any]
    needs: frozenset[str]


def read_plan(steps: list[Any], tools: Collection[str]) -> list[PlanStep]:
    """The steps, or `Invalid` with what the model must repair."""
    if not 0 < len(steps) <= MAX_STEPS:
        raise Invalid(f"A plan has 1 to {MAX_STEPS} steps.")
    try:
        plan = [_step(each, tools) for each in plain(steps, lossy=False)]
    except ValueError as error:
        raise Invalid(f"The plan cannot be used: {error}") from None
    needs = {step.id: step.needs for step in plan}
    if len(needs) < len(plan):
        raise Invalid("Two steps have the same id.")
    for step in plan:
        if missing := step.needs - needs.keys():
            raise Invalid(f"Step {step.id} refers to {min(missing)}, and the plan has no such step.")
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        raise Invalid(f"These steps wait for each other: {' -> '.join(error.args[1])}.") from None
    return plan


def _step(given: Any, tools: Collection[str]) -> PlanStep:
    step = {"arguments": {}, "after": [], "expect": {}, **given} if isinstance(given, dict) else {}
    kinds = {"id": str, "tool": str, "arguments": dict, "after": list, "expect": dict}
    if {name: type(value) for name, value in step.items()} != kinds:
        raise Invalid("a step is an object with id and tool, and optionally arguments, after and expect.")
    if not re.fullmatch(r"[\w-]{1,64}", step["id"]):
        raise Invalid("a step's id is 1 to 64 letters, digits, underscores or hyphens.")
    if step["tool"] not in tools:
        raise Invalid(f"step {step['id']} uses {step['tool'][:200]!r}, which is not a tool that a plan can use.")
    needs = {str(each) for each in step["after"]}
    _with_text(step["arguments"], lambda text: needs.update(match[1] for match in _REFERENCE.finditer(text)))
    return PlanStep(step["id"], step["tool"], step["arguments"], step["expect"], frozenset(needs))


def _with_text(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _with_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def resolve(step: PlanStep, results: Mapping[str, Any]) -> Any:
    """The step's arguments with each reference replaced, once: a result that looks like one stays as it is."""

    def look_up(match: re.Match[str]) -> Any:
        if match[1] not in results:
            raise Invalid(f"step {match[1]} has no result")
        value = results[match[1]]
        for part in match[2].split(".")[1:]:
            try:
                value = value[int(part)] if isinstance(value, list) else value[part]
            except (LookupError, TypeError, ValueError):
                raise Invalid(f"{match[0]} is not in the result of step {match[1]}") from None
        return value

    def as_text(match: re.Match[str]) -> str:
        return value if isinstance(value := look_up(match), str) else readable(value)

    def fill(text: str) -> Any:
        whole = _REFERENCE.fullmatch(text)
        return look_up(whole) if whole else _REFERENCE.sub(as_text, text)

    return _with_text(step.arguments, fill)


def known_arguments(step: PlanStep, results: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a step that never started. An id that is not yet known is left out, so that any may do."""
    known: dict[str, Any] = {}
    for name, value in step.arguments.items():
        try:
            known |= resolve(replace(step, arguments={name: value}), results)
        except Invalid:
            known |= {} if names_a_target(name) else {name: value}
    return known
