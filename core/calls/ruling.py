"""Deciding the rules of one call, with the look-ups, past calls and totals that they need.

A rule's function never waits. When it asks for something that is not yet here, it is told "unknown" and the wish is
noted. All the wishes are then met together, and the function runs again, until it wishes for nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from ..data.plain import plain, readable, shorten
from ..errors import PastLimit
from ..journal.events import LookedUp
from ..policy.case import Case, Tally, Undecided
from ..policy.condition import Condition
from ..policy.tool import Tool
from ..rules.evaluation import Evaluator, Match, Program, Sum
from ..rules.sentences import phrase, sentence, spelled
from ..rules.syntax import CONNECTIVES, OVER_ITEMS, Node
from ..rules.values import UNKNOWN, Unknown, known
from ..tasks.requests import Task, Together, resolved
from .look_ups import MAX_LOOK_UPS, as_source, look_up
from .past import Past, identities
from .record import CallRecord
from .state import CallState
from .totals import rests_on

_SHOWN_CHARS = 200


class Ruling:
    """One authorization's `Facts`. Its look-ups are shared by all the call's rules, and by nothing else."""

    def __init__(self, state: CallState, record: CallRecord, case: Case) -> None:
        self._state, self._record, self._case = state, record, case
        self._programs = state.agent.programs.get(record.tool, {})
        self.items: dict[int, Any] = {}
        self.steps = 0
        self._findings: dict[int, str | None] = {}
        self._answers: dict[tuple[Tool, str], LookedUp] = {}
        self._totals: dict[Sum, Decimal] = {}
        self._past: Past | None = None
        self._wanted_answers: dict[tuple[Tool, str], None] = {}
        self._wanted_totals: dict[Sum, None] = {}
        self._failed: list[LookedUp] = []  # the failed look-ups that the latest evaluation met
        self._is_deciding = True

    def unproven(self, rules: Sequence[Condition]) -> Iterator[Condition]:
        """The rules that need `finding`. Most hold on what is at hand, which is several times quicker to see."""
        for rule in rules:
            program = self._programs.get(rule.node)
            if program and program.reads_history and not self._past:
                self._past = Past.at_hand(self._state)
            try:
                if program and not program.conditions and program.evaluate(self) is True:
                    continue
            except PastLimit:
                pass  # `finding` meets it again, and denies the call
            yield rule

    def finding(self, rule: Condition) -> Task[str | None]:
        """Why the rule holds, or None if it does not. It raises `Undecided` if that is unknown."""
        program = self._programs.get(rule.node) or self._state.agent.program(self._state.tool(self._record), rule)
        if type(answer := (yield from self.value(program))) is not bool:
            raise self.undecided()
        if not answer:
            return None
        return self._explained(program, program.node) if program.conditions else str(rule)

    def value(self, program: Program) -> Task[Any]:
        """What a term comes to. It is None if that is missing, and may be `UNKNOWN`."""
        # All are judged, so that one that raises denies the call whatever stands beside it.
        for condition in program.conditions:
            self._findings[id(condition)] = yield from resolved(condition.finding(self._case))
        if program.reads_history and not self._past:
            self._past = yield from Past.of(self._state)
        answer = self._attempt(program.evaluate)
        return (yield from self._settled(program.evaluate, program)) if answer is UNKNOWN else answer

    def undecided(self) -> Undecided:
        """The error for a term that has just come out unknown."""
        return Undecided(any(each.is_outage for each in self._failed))

    def count_totals(self, programs: Sequence[Program]) -> Task[None]:
        """Have the call count towards every total, even one that its verdict did not need."""
        for program in programs:
            if program.reads_history and not self._past:
                self._past = yield from Past.of(self._state)
            for sum_of in program.sums.values():
                added = self._attempt(sum_of)
                if added is UNKNOWN:
                    added = yield from self._settled(sum_of)
                if added is not UNKNOWN:
                    self._case.count(_tally(added))
                elif self._failed:  # it may have an amount, which must not go uncounted
                    raise self.undecided()

    def checks(self) -> list[dict[str, Any]]:
        """Each rule that has terms, with the values behind it, for an approver. Nothing more is looked up."""
        found = []
        for program in self._programs.values():
            if program.node.has_terms:
                shown = {phrase(node): _shown(self._peek(program.functions[node])) for node in _operands(program)}
                answer = self._peek(program.evaluate)
                holds = answer if type(answer) is bool else None
                found.append({"rule": sentence(program.node), "holds": holds, "values": shown})
        return found

    def _peek(self, function: Evaluator) -> Any:
        """Evaluate on what is here. The verdict does not rest on it, and its steps are not counted."""
        steps, self.steps, self._is_deciding = self.steps, 0, False
        try:
            return function(self)
        except PastLimit:
            return UNKNOWN
        finally:
            self.steps, self._is_deciding = steps, True

    def _attempt(self, function: Evaluator) -> Any:
        self._failed, self._wanted_answers, self._wanted_totals = [], {}, {}
        return function(self)

    def _settled(self, function: Evaluator, program: Program | None = None) -> Task[Any]:
        """Meet the wishes of an evaluation, and evaluate again, until it has none or its answer needs no more."""
        while self._wanted_answers or self._wanted_totals:
            if program and self._wanted_answers:
                yield from self._look_ahead(program)
            yield from self._fetch()
            if (answer := self._attempt(function)) is not UNKNOWN:
                return answer
        return UNKNOWN

    def _look_ahead(self, program: Program) -> Task[None]:
        """Wish for the look-ups of the later rules too, so that independent ones are made at the same time."""
        programs = list(self._programs.values())
        for later in programs[programs.index(program) + 1 :] if program in programs else ():
            if later.looks_up:
                if later.reads_history and not self._past:
                    self._past = yield from Past.of(self._state)
                self._peek(later.evaluate)

    def _fetch(self) -> Task[None]:
        wanted, totals = list(self._wanted_answers), list(self._wanted_totals)
        if len(self._answers) + len(wanted) > MAX_LOOK_UPS:
            raise PastLimit(f"its rules would need more than {MAX_LOOK_UPS} look-ups")
        if wanted:
            numbered = enumerate(wanted, len(self._answers))
            tasks = [look_up(self._state, self._record, *each, number) for number, each in numbered]
            answers = (yield Together(tasks)) if len(tasks) > 1 else [(yield from tasks[0])]
            self._answers.update(zip(wanted, answers, strict=True))
        for added in totals:
            self._totals[added] = yield from self._case.total(_tally(added), added.span.window)

    def _explained(self, program: Program, node: Node) -> str:
        """The parts of a rule that make it hold."""
        if node.op == "condition":
            return self._findings[id(node.value)] or str(node.value)
        if node.op not in ("both", "either"):
            return sentence(node)
        held = [part for part in node.joined(node.op) if self._peek(program.functions[part]) is True]
        return (" and " if node.op == "both" else "; ").join(self._explained(program, part) for part in held)

    # `Facts` describes the rest.

    def argument(self, name: str) -> Any:
        return known(self._case.call.arguments.get(name))

    def user(self) -> Any:
        return {"id": self._case.principal.id, "tenant": self._case.principal.tenant}

    def now(self) -> Any:
        return datetime.fromtimestamp(self._state.now, UTC)

    def holds(self, condition: Any) -> Any:
        return self._findings[id(condition)] is not None if id(condition) in self._findings else UNKNOWN

    def look_up(self, tool: Tool, arguments: Mapping[str, Any]) -> Any:
        answer = self._answers.get(key := (tool, as_source(arguments)))
        if answer is None:
            self._wanted_answers[key] = None
        elif answer.error:
            self._failed.append(answer)
        else:
            return known(answer.value)
        return UNKNOWN

    def past(self, op: str, match: Match, since: Match | None) -> Any:
        if self._past is None:
            return UNKNOWN
        ahead = self._state.ahead_of(self._record) if self._record.result is None else ()
        if op == "count":
            count = self._past.count(match, since)
            for each in ahead:
                if each.tool == match.tool and identities(self._state, each, match.names) == match.identities:
                    count += 1
                    rests_on(self._state, self._record, each)
            return count
        # The reads of a turn run side by side, so one must not be judged before a sign-out that is ahead of it.
        if (
            ahead
            and not self._state.is_write(self._record)
            and any(
                each.tool == one.tool and identities(self._state, each, one.names) == one.identities
                for each in ahead
                for one in filter(None, (match, since))
            )
        ):
            return UNKNOWN
        latest = self._past.latest(match, since)
        return bool(latest and latest.succeeded) if op == "called" else latest and known(latest.result)

    def total(self, added: Sum) -> Decimal | Unknown:
        if added not in self._totals and self._is_deciding:
            self._wanted_totals[added] = None
        return self._totals.get(added, UNKNOWN)

    def rely_on(self, added: Sum, ceiling: Decimal) -> None:
        if self._is_deciding:
            self._case.rely_on(_tally(added), added.span.window, ceiling)


def _tally(added: Sum) -> Tally:
    return Tally(added.span.per, added.name, added.amount, added.owner)


def _operands(program: Program, node: Node | None = None) -> Iterator[Node]:
    """The values that a rule's tests are about, without its constants."""
    node = (node or program.node).bare
    if node.op in CONNECTIVES:
        for part in node.parts:
            yield from _operands(program, part)
    elif node.op in ("lookup", "result", "field", "arg"):
        yield node
    elif node.op not in ("condition", "called", "since", "if"):
        parts = node.parts[:1] if node.op in OVER_ITEMS else node.parts
        yield from (part for part in parts if part.bare.op != "constant")


def _shown(value: Any) -> str:
    if value is None or value is UNKNOWN:
        return "missing" if value is None else "unknown"
    if isinstance(value, list | tuple | dict):
        return shorten(readable(plain(value)), _SHOWN_CHARS)
    if isinstance(value, timedelta) and (value.seconds or value.microseconds):
        return str(timedelta(value.days, value.seconds))
    return shorten(value if isinstance(value, str) else spelled(value), _SHOWN_CHARS)
