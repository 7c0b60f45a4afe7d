"""Simulating with the agent's own model, for tickets that hold no model turns to replay."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from ...core.agent import Agent
from ...core.data.plain import ordered, plain
from ...core.errors import DefinitionError, Terminal
from ...core.journal import events as e
from ...core.policy.call import Call, Parsed, ToolContext
from ...core.policy.tool import Tool
from ...core.principal import Principal
from ...core.state.run_state import RunState
from .files import BadRecording, read_lines
from .outcome import Simulated, Unanswered
from .recordings import Recording, Source, recordings_of
from .sandbox import Player, Sandbox, is_gateway, run_id_for

NO_FIXTURE = "no_fixture"
_NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]*))(\.[0-9]+)?")
FixtureSource: TypeAlias = str | os.PathLike[str] | Iterable[Mapping[str, Any]] | None


class Fixtures:
    """Answers to calls: each a `tool`, the `arguments` that must match, if any, and a `result` or an `error`.

    The fixture that matches the most arguments wins. `facts` are what the tool would have put in `ctx.facts`.
    A `passage` stands in for what the retrievers find, for one `ticket` or for all.
    """

    def __init__(self, source: FixtureSource = ()) -> None:
        rows = read_lines(source, _checked) if isinstance(source, str | os.PathLike) else map(_checked, source or ())
        self._by_tool: dict[str, dict[tuple[str, ...], dict[str, Mapping[str, Any]]]] = {}
        self._passages: dict[str | None, list[str]] = {}
        for row in rows:
            if "passage" in row:
                ticket = run_id_for(row["ticket"]) if "ticket" in row else None
                self._passages.setdefault(ticket, []).append(row["passage"])
                continue
            arguments = row.get("arguments") or {}
            names = tuple(sorted(arguments))
            self._by_tool.setdefault(row["tool"], {}).setdefault(names, {}).setdefault(_key(arguments, names), row)

    def check(self, tools: Iterable[str]) -> None:
        """Raise `BadRecording` if a fixture names a tool that is not among these."""
        if unknown := self._by_tool.keys() - tools:
            raise BadRecording(f"A fixture names the tool {min(unknown)!r:.80}, which the agent does not have.")

    def passages(self, ctx: ToolContext, request: str) -> list[str]:
        """Stand in for the agent's retrieval: give this run's passages, then those for every run."""
        return [*self._passages.get(ctx.run_id, ()), *self._passages.get(None, ())]

    def find(self, tool: str, arguments: Mapping[str, Any]) -> Mapping[str, Any] | None:
        """The fixture that matches this call on the most arguments, or None if none matches."""
        shapes = self._by_tool.get(tool, {})
        for names in sorted(shapes, key=len, reverse=True):
            if row := shapes[names].get(_key(arguments, names)):
                return row
        return None


def _key(arguments: Mapping[str, Any], names: tuple[str, ...]) -> str:
    return ordered([_by_value(arguments.get(name)) for name in names])


def _by_value(value: Any) -> Any:
    """50, 50.0 and "50.00" are one amount. A Decimal argument is shown as text."""
    if type(value) in (int, float, str) and (number := _NUMBER.fullmatch(str(value))):
        return number[1] + (number[2] or "").rstrip("0").rstrip(".")
    return value


def _checked(row: Any, number: int = 0) -> Mapping[str, Any]:
    keys = row.keys() & {"result", "error", "passage"} if isinstance(row, Mapping) else ()
    if len(keys) != 1 or not isinstance(row.get("passage" if "passage" in keys else "tool"), str):
        raise BadRecording('a fixture must be an object with a "tool" and its "result" or "error", or a "passage".')
    if not all(isinstance(row.get(name) or {}, Mapping) for name in ("arguments", "facts")):
        raise BadRecording('the "arguments" and "facts" of a fixture must be objects.')
    checked: Mapping[str, Any] = plain(row)
    return checked


def simulate_live(
    agent: Agent, tickets: Source, fixtures: Fixtures | FixtureSource = (), principal: Principal | str = "user"
) -> Iterator[Simulated]:
    """As `simulate`, but the agent's own model answers each ticket, at its usual cost.

    Reads are answered from `fixtures`, and no write is ever sent.
    """
    if is_gateway(agent.definition):
        raise DefinitionError("A gateway has no model of its own to run live. Replay a recording instead.")
    answers = fixtures if isinstance(fixtures, Fixtures) else Fixtures(fixtures)
    sandbox = Sandbox(agent, principal, retrieve=[answers.passages])
    answers.check([*agent.definition.tools, *sandbox.reads])
    return (sandbox.play(_Live(ticket, sandbox.reads, answers)) for ticket in recordings_of(tickets))


class _Live(Player):
    def __init__(self, recording: Recording, reads: Mapping[str, Tool], fixtures: Fixtures) -> None:
        super().__init__(recording, reads)
        self._fixtures = fixtures
        self._rest = deque(recording.turns[1:])

    def before_step(self, state: RunState) -> list[e.Event]:
        said: list[e.Event] = []
        while self._rest and isinstance(self._rest[0], str):  # what the user wrote before anyone answered
            said.append(e.UserSpoke(str(self._rest.popleft())))
        return said

    def after_stop(self, state: RunState) -> e.Event | None:
        # The user's later words were written to someone else, so they are used only to answer a question.
        while state.status == "needs_user_input" and self._rest:
            if isinstance(turn := self._rest.popleft(), str):
                return e.UserSpoke(turn)
        return None

    def answer(self, call_id: str, read: Tool, arguments: Parsed) -> Any:
        if (row := self._fixtures.find(read.name, arguments.shown)) is None:
            raise Unanswered
        if "error" in row:
            raise Terminal(str(row["error"]))
        return row["result"]

    def result(self, state: RunState, call: Call, ctx: ToolContext) -> Any:
        record = state.calls.records[call.id]
        row = self._fixtures.find(call.tool, state.parsed(record).shown)
        if row is None and state.is_write(record):
            return {"ok": True}
        if row is None:
            raise Terminal("There is no data for these arguments.", code=NO_FIXTURE)
        if "error" in row:
            raise Terminal(str(row["error"]))
        ctx.facts.update(row.get("facts") or {})
        return row["result"]
