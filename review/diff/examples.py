"""Runs that a change has made possible. The solver finds each, and the real runtime replays it with stand-in tools.

Whatever the old policy held to is put to the new agent as a claim, so the old side may be a snapshot.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from ...core.agent import Agent
from ...core.errors import DefinitionError
from ...core.policy.condition import Condition, Formula, Requester
from ...core.policy.tool import Tool
from ...core.rules.syntax import Node
from ...core.state.claims import tools_named
from ...guards import Approved, Arg, Possible, Whenever
from ..code import code_of
from ..conditions import When, any_of, implies, when_of
from ..policy import Policy, ToolPolicy
from ..words import approver, occasion, within
from .restoring import node_of

if TYPE_CHECKING:
    from ...proofs import Story

MAX_EXAMPLES = 10
MAX_QUESTIONS = 30
SECONDS = 10.0  # for each question
Search = Callable[[], "Story | None"]


@dataclass(frozen=True)
class Example:
    """A run that the new policy allows and the old one did not."""

    story: tuple[str, ...]  # what happens, a sentence at a time
    before: str  # why the old policy did not allow the last of it


def examples(old: Policy, new: Policy) -> list[Example]:
    """`new` must have been read from an agent. That there is no example of a change proves nothing."""
    earlier = dict(old.family())
    pairs = [(path, earlier[path], now) for path, now in new.family() if path in earlier and now.definition]
    asked = ((path, *each) for path, was, now in pairs for each in (*_of_flow(was, now), *_of_tools(was, now)))
    found: dict[tuple[str, ...], Example] = {}
    for path, search, before in islice(asked, MAX_QUESTIONS):
        with suppress(LookupError, DefinitionError):  # the old rule names code, a tool or an argument that is gone
            if len(found) < MAX_EXAMPLES and (story := search()):
                inside = f" This is the sub-agent {within(path)} on its own." if path else ""
                found.setdefault(tuple(story.lines), Example(tuple(story.lines), f"Before, {before}.{inside}"))
    return list(found.values())


def _of_flow(old: Policy, new: Policy) -> Iterator[tuple[Search, str]]:
    if not (old.flow and new.flow):
        return
    routes = {move.route for move in old.flow.moves}
    for name, stage in new.flow.stages.items():
        for tool in stage.tools:
            if tool in old.tools and name not in old.flow.stages_of[tool]:
                yield partial(_calling, new, tool, name), f"{tool} could not be called in {name}"
    for move in new.flow.moves:
        if move.route not in routes and move.source in old.flow.stages and not new.flow.stops_at(move.target):
            before = f"no edge led from {move.source} to {move.target} when {occasion(new.flow, move)}"
            yield partial(_taking, new, move.route), before


def _calling(new: Policy, tool: str, stage: str) -> Story | None:
    from ...proofs.showing import calling  # it loads the solver

    return calling(new.definition, tool, stage, SECONDS)


def _taking(new: Policy, route: tuple[str, str, str]) -> Story | None:
    from ...proofs.showing import taking_edge

    return taking_edge(new.definition, route, SECONDS)


def _of_tools(old: Policy, new: Policy) -> Iterator[tuple[Search, str]]:
    for name, now in new.tools.items():
        tool, *namesakes = tools_named(new.definition, name)
        if namesakes or now.built_in:  # a claim could not tell a sub-agent's tool from this one
            continue
        if name not in old.tools:
            yield partial(_story, new, Possible(tool)), f"there was no tool {name}"
            continue
        was, restore = old.tools[name], partial(_restored, tool)
        for rule, truth in was.denials:
            if (rule, truth) not in now.denials:
                said = f"{name} {'required that' if truth else 'was denied when'} {rule.sentence}"
                yield partial(_breaking, new, tool, partial(restore, rule, truth)), said
        for ask in was.asks:
            if not implies(ask.when, any_of(each.when for each in now.asks if each.by == ask.by)):
                approved = Approved(ask.by or Requester())
                how = "always asked {}" if ask.when.kind == "always" else "asked {} when {}"
                said = f"{name} {how.format(approver(ask.by), ask.when.sentence)}"
                yield partial(_breaking, new, tool, partial(_asked, tool, ask.when, approved)), said
        for limit, said in _limits(was, now):
            yield partial(_breaking, new, tool, limit), f"{name} {said}"


def _limits(old: ToolPolicy, new: ToolPolicy) -> Iterator[tuple[Callable[[], Condition], str]]:
    """The maximums that the types of its arguments had, and have no longer."""
    for name, field in old.parameters.get("properties", {}).items():
        most = _maximum(field)
        if most is not None and most != _maximum(new.parameters.get("properties", {}).get(name)):
            yield partial(_at_most, name, most), f"took no {name} above {most}"


def _maximum(field: Any) -> float | None:
    forms = [field, *field.get("anyOf", ())[:1]] if isinstance(field, Mapping) else []
    return next((it["maximum"] for it in forms if isinstance(it, Mapping) and "maximum" in it), None)


def _at_most(name: str, most: float) -> Condition:
    return ~Arg(name).exists() | (Arg(name) <= most)


def _asked(tool: Tool, when: When, approved: Approved) -> Condition:
    return approved if when.kind == "always" else _restored(tool, when, False) | approved


def _restored(tool: Tool, when: When, truth: bool) -> Condition:
    """That an old rule comes out as `truth`, with the code and the look-ups that the tool still has."""
    reads = {it.value.name: it.value.tool for rule in tool.rules for it in rule.node.walk() if it.op == "lookup"}

    def find_code(wanted: When) -> Condition:
        return [each for each in tool.conditions if when_of(each, code_of) == wanted][0]  # noqa: RUF015

    def with_reads(node: Node) -> Node:
        is_read = node.op == "lookup"
        value = node.value._replace(tool=reads.get(node.value.name)) if is_read else node.value
        return Node(node.op, *map(with_reads, node.parts), value=value)

    node = with_reads(node_of(when, find_code))
    return Formula(node if truth else Node("not", node))


def _breaking(new: Policy, tool: Tool, held: Callable[[], Condition]) -> Story | None:
    return _story(new, Whenever(tool, held()))


def _story(new: Policy, claim: Whenever | Possible) -> Story | None:
    from ...proofs import verify

    (found,) = verify(Agent(new.definition), [claim], seconds=SECONDS).claims
    return found.story  # it says so if it rests on what some code answers
