"""An owner's tests for what needs no question: of one value, or of one record that a tool returned."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, cast

from ....core.data.plain import MAX_DEPTH, plain
from ....core.errors import DefinitionError, PastLimit
from ....core.journal import events as e
from ....core.policy.case import History
from ....core.policy.condition import Condition
from ....core.rules.evaluation import Facts, Program
from ....core.rules.sentences import phrase, sentence
from ....core.rules.shapes import Checker
from ....core.rules.syntax import OF_PAST_CALLS, Node
from ....core.rules.values import UNKNOWN
from ...terms import Term, of_an_item
from .fields import parsed, pieces
from .gathered import MAX_INDEXED_CHARS, PIECE_CHARS, Source
from .words import Phrases, tokens

_OUTSIDE = ("arg", "user", "now", "lookup", "since", "total", "condition", *OF_PAST_CALLS)
_TYPES = {"value": "string", "record": "object"}


class ItemTest:
    """A term about one "value" or one "record", and about nothing else."""

    def __init__(self, taker: str, noun: str, function: Callable[[Term], Condition]) -> None:
        node = of_an_item(taker, function)
        if outside := next((each for each in node.walk() if each.op in _OUTSIDE), None):
            raise DefinitionError(
                f"The function of {taker} may use only its {noun} and constants, and it uses {phrase(outside)}. "
                "Join that to the condition instead, as in Untrusted(...) & ~(...)."
            )
        self.noun, self.node = noun, _as_argument(node, noun)
        self._checker().expect(self.node, "flag")

    def _checker(self) -> Checker:
        return Checker({"type": "object", "properties": {self.noun: {"type": _TYPES[self.noun]}}})

    @cached_property
    def _program(self) -> Program:
        return Program(self.node, self._checker())

    def answer(self, item: Any) -> Any:
        """True, False, or anything else if that is unknown."""
        try:
            return self._program.evaluate(cast(Facts, _Item(item)))
        except PastLimit:
            return UNKNOWN

    def __str__(self) -> str:
        return sentence(self.node)


def _as_argument(node: Node, noun: str) -> Node:
    """The tree with an argument in place of its item, which gives the item a type and a name."""
    if (node.op, node.value) == ("item", 0):
        return Node("arg", value=noun)
    return Node(node.op, *(_as_argument(part, noun) for part in node.parts), value=node.value)


class _Item:
    """The part of `Facts` that an `ItemTest` can ask for."""

    def __init__(self, item: Any) -> None:
        self._item, self.steps = item, 0
        self.items: dict[int, Any] = {}

    def argument(self, name: str) -> Any:
        return self._item


class RecordTest(ItemTest):
    """A test of each record that one tool returns."""

    def __init__(self, tool: str, function: Callable[[Term], Condition]) -> None:
        super().__init__("Untrusted(trust=...)", "record", function)
        self.tool = tool

    def __call__(self) -> Vouched:
        """A new view, so that `History.view` keeps one for each test."""
        return Vouched(self)


class Vouched:
    """A view of the text in the records that pass a test."""

    def __init__(self, test: RecordTest) -> None:
        self.text: Phrases[Source] = Phrases()
        self._test, self._order = test, 0

    def apply(self, event: e.Event, state: History) -> None:
        self._order += 1
        if not (isinstance(event, e.CallFinished) and event.outcome == "ok"):
            return
        call = state.past_call(event.call)
        if not call or call.tool != self._test.tool or call.sub_agent_run or call.is_built_in:
            return
        result, room = call.result, MAX_INDEXED_CHARS
        if isinstance(result, str):
            result = parsed(result) if len(result) <= room else None
        source = Source(self._order, call.tool, f"the result of {call.tool}")
        for record in self._records(plain(result)):
            if isinstance(record, dict) and self._test.answer(record) is True:
                for _, text, _ in pieces(self._without_strangers(record)):
                    if (room := room - max(len(text), PIECE_CHARS)) < 0:
                        return
                    self.text.add(tokens(text), source)

    def _records(self, result: Any) -> Iterator[Any]:
        """Only the outermost records, since whoever wrote a record may have written those inside it."""
        if isinstance(result, dict) and len(result) == 1 and self._test.answer(result) is UNKNOWN:
            (inner,) = result.values()
            result = inner if isinstance(inner, list) else None  # as in {"mails": [...]}
        yield from result if isinstance(result, list) else [result]

    def _without_strangers(self, value: Any, depth: int = 0) -> Any:
        """Leave out any inner record that fails the test, such as a stranger's mail that was forwarded."""
        if depth >= MAX_DEPTH or (depth and isinstance(value, dict) and self._test.answer(value) is False):
            return None
        if isinstance(value, dict):
            return {key: self._without_strangers(item, depth + 1) for key, item in value.items()}
        return [self._without_strangers(item, depth + 1) for item in value] if isinstance(value, list) else value
