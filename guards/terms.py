"""Terms: the values from which a rule is built, such as an argument, a look-up or a total."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextvars import ContextVar
from datetime import timedelta
from typing import Any, Literal, NoReturn

from ..core.clock import in_seconds
from ..core.errors import DefinitionError
from ..core.policy.condition import Condition, Formula
from ..core.policy.tool import Tool
from ..core.rules.sentences import phrase
from ..core.rules.shapes import Checker
from ..core.rules.syntax import OF_PAST_CALLS, Node, Op, Source, Span
from ..core.rules.values import KINDS, known

MAX_CHOICES = 100_000
_level: ContextVar[int] = ContextVar("level", default=0)  # how many functions of an item are being called


class Term(Formula):
    """A value that is worked out when a call is judged. Operators and methods make further terms of it."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._is_value = Checker().check(node).kind not in ("flag", "any")

    def __str__(self) -> str:
        return phrase(self.node) if self._is_value else super().__str__()

    def _with(self, op: Op, *others: object) -> Term:
        return Term(Node(op, self.node, *map(node_of, others)))

    def named(self, words: str) -> Term:
        """The same term, shown in these words: a sentence for a rule, or a noun such as "the order" for a value."""
        return Term(super().named(words).node)

    def __getitem__(self, key: object) -> Term:
        """A field of a record, or an item of a list. It is missing if there is none."""
        return self._with("field", key)

    def __eq__(self, other: object) -> Term:  # type: ignore[override]
        return self._with("==", other)

    def __ne__(self, other: object) -> Term:  # type: ignore[override]
        return self._with("!=", other)

    def __lt__(self, other: object) -> Term:  # type: ignore[override]
        return self._with("<", other)

    def __le__(self, other: object) -> Term:  # type: ignore[override]
        return self._with("<=", other)

    def __gt__(self, other: object) -> Term:  # type: ignore[override]
        return self._with(">", other)

    def __ge__(self, other: object) -> Term:  # type: ignore[override]
        return self._with(">=", other)

    def __add__(self, other: object) -> Term:
        return self._with("+", other)

    def __sub__(self, other: object) -> Term:
        return self._with("-", other)

    def __mul__(self, other: object) -> Term:
        return self._with("*", other)

    def __truediv__(self, other: object) -> Term:
        return self._with("/", other)

    def __radd__(self, other: object) -> Term:
        return Term(node_of(other)) + self

    def __rsub__(self, other: object) -> Term:
        return Term(node_of(other)) - self

    def __rmul__(self, other: object) -> Term:
        return Term(node_of(other)) * self

    def __rtruediv__(self, other: object) -> Term:
        return Term(node_of(other)) / self

    def __neg__(self) -> Term:
        return -1 * self

    def __hash__(self) -> NoReturn:
        raise DefinitionError("A term cannot be looked for in a set or a dict. Write term.is_in([...]).")

    def __contains__(self, other: object) -> NoReturn:
        raise DefinitionError("Python's `in` cannot be part of a rule. Write a.is_in(b), or b.contains(a).")

    def __iter__(self) -> NoReturn:
        raise DefinitionError("A term has no items until a call is judged. Use .any(), .all(), .where() or .sum().")

    def exists(self) -> Term:
        """Whether the value is there and is not None. It is unknown if a look-up failed."""
        return self._with("exists")

    def is_in(self, choices: Collection[object] | Term) -> Term:
        """Whether it is one of some constants or terms, or is in the list that a term gives."""
        if not isinstance(choices, Term) and (isinstance(choices, str) or not isinstance(choices, Collection)):
            raise DefinitionError(f"is_in takes a list, such as is_in([{choices!r:.40}]).")
        if isinstance(choices, Term) or not any(isinstance(each, Condition) for each in choices):
            return self._with("is_in", choices if isinstance(choices, Term | set | frozenset) else list(choices))
        first, *rest = (self == each for each in choices)
        for each in rest:
            first = Term((first | each).node)
        return first

    def contains(self, part: object) -> Term:
        """Whether a list has this item, a record this key, or some text this piece."""
        return self._with("contains", part)

    def starts_with(self, text: str | Term) -> Term:
        """The rule that this text begins with `text`."""
        return self._with("starts_with", text)

    def ends_with(self, text: str | Term) -> Term:
        """The rule that this text ends with `text`."""
        return self._with("ends_with", text)

    def lower(self) -> Term:
        """This text in lower case."""
        return self._with("lower")

    def is_at(self, domain: str | Term) -> Term:
        """Whether the text is one plain link or mail address, at this domain or at one beneath it."""
        if isinstance(domain, str) and (not domain or domain.startswith(".") or set(domain) & set("@/: ")):
            raise DefinitionError(f'is_at takes a bare domain, such as "example.com", not {domain!r:.60}.')
        return self._with("is_at", domain)

    def as_number(self) -> Term:
        """The number in a value that is declared as text."""
        return self._with("as_number")

    def as_time(self) -> Term:
        """The ISO date or time in a value that is declared as text."""
        return self._with("as_time")

    def years_since(self, earlier: object) -> Term:
        """The whole years from an earlier date to this one. `Now().years_since(birthday)` is an age."""
        return self._with("years_since", earlier)

    def count(self) -> Term:
        """The number of items in a list or a record, or of characters in text."""
        return self._with("size")

    def where(self, test: Callable[[Term], Condition]) -> Term:
        """The items that pass a test. The items of a record are its values."""
        return self._over_items("where", test)

    def any(self, test: Callable[[Term], Condition]) -> Term:
        """The rule that at least one item of this list passes `test`, which is given a term for the item."""
        return self._over_items("any", test)

    def all(self, test: Callable[[Term], Condition]) -> Term:
        """The rule that every item of this list passes `test`, which is given a term for the item."""
        return self._over_items("all", test)

    def sum(self, amount: str | Callable[[Term], Term] = lambda item: item) -> Term:
        """The sum of the items, of one field of each, or of a function of each."""
        return self._over_items("sum", (lambda item: item[amount]) if isinstance(amount, str) else amount)

    def _over_items(self, op: Op, function: Callable[[Term], Condition]) -> Term:
        return Term(Node(op, self.node, of_an_item(f".{op}()", function), value=_level.get()))

    def since(self, tool: Tool | str, /, **match: object) -> Term:
        """Leave out the calls before the latest of another tool, such as a sign-out.

        For `Called` and `Result`, even a failed call of it counts. For `Count`, only one that succeeded does.
        """
        if self.node.op not in OF_PAST_CALLS:
            raise DefinitionError(".since() goes straight after Called(...), Result(...) or Count(...).")
        return self._with("since", _of_tool("called", tool, match))


def of_an_item(taker: str, function: Callable[[Term], Condition]) -> Node:
    """Call the author's function once, on a term that stands for any item, and give the tree that it builds."""
    if not callable(function) or isinstance(function, Condition):
        raise DefinitionError(f'{taker} takes a function of one item, such as lambda item: item["status"] == "open".')
    level = _level.get()
    token = _level.set(level + 1)
    try:
        made = function(Term(Node("item", value=level)))
    finally:
        _level.reset(token)
    if not isinstance(made, Condition):
        raise DefinitionError(f"The function of {taker} gave {made!r:.40}, and no term. For `is None`, use .exists().")
    return made.node


def node_of(value: object) -> Node:
    if isinstance(value, Condition):
        if not isinstance(value, Term):
            value.refuse_comparison()
        return value.node
    if not isinstance(value, list | tuple | set | frozenset):
        return Node("constant", value=_constant(value))
    if len(value) > MAX_CHOICES:
        raise DefinitionError(f"A list in a rule may hold {MAX_CHOICES:,} values. Look a longer one up with a read.")
    constants = [_constant(each) for each in value]
    return Node("constant", value=tuple(constants if isinstance(value, list | tuple) else sorted(constants, key=str)))


def _constant(value: object) -> Any:
    if value is None:
        raise DefinitionError("A rule cannot compare with None. Use term.exists(), or ~term.exists().")
    if isinstance(value, Condition | Tool) or KINDS.get(type(found := known(value))) in (None, "list", "record"):
        raise DefinitionError(
            f"A rule cannot hold {value!r:.60}. It takes terms, text, finite numbers, bools, dates and timedeltas."
        )
    return found


def _of_tool(op: Op, tool: Tool | str, arguments: dict[str, object]) -> Term:
    if not isinstance(tool, Tool | str):
        name = getattr(tool, "__name__", type(tool).__name__)
        raise DefinitionError(f'A rule names {name}, which is not a tool. Decorate it with @tool(effect="read").')
    names = tuple(sorted(arguments))
    source = Source(tool, names) if isinstance(tool, str) else Source(tool.name, names, tool)
    return Term(Node(op, *(node_of(arguments[name]) for name in names), value=source))


def Arg(name: str) -> Term:
    """An argument of the call that is being judged, as validated."""
    if not isinstance(name, str):
        raise DefinitionError(f"Arg takes the name of an argument, not {name!r:.60}.")
    return Term(Node("arg", value=name))


def Lookup(tool: Tool | str, /, **arguments: object) -> Term:
    """What a read gives now. The runtime calls it, without its policy, and the model does not see the answer."""
    return _of_tool("lookup", tool, arguments)


def Result(tool: Tool | str, /, **match: object) -> Term:
    """What the run's latest call of a tool returned, of the calls whose arguments include `match`."""
    return _of_tool("result", tool, match)


def Called(tool: Tool | str, /, **match: object) -> Term:
    """Whether the latest such call succeeded. A read that returned False or None did not."""
    return _of_tool("called", tool, match)


def Count(tool: Tool | str, /, **match: object) -> Term:
    """How many such calls have run, failed ones too, or are ahead of this call in its turn."""
    return _of_tool("count", tool, match)


def Total(
    value: object,
    per: Literal["run", "principal", "tenant"] | Term = "run",
    window: float | timedelta | None = None,
) -> Term:
    """The sum over this tool's calls, this one included, of an argument's name, a term or a number.

    A term for `per` keeps one total for each of its values, across the tenant's runs. With no `window`, in seconds or
    as a timedelta, a total never resets. It is the one term that is safe against a race between runs.
    """
    seconds = None if window is None else in_seconds(window)
    if not (seconds is None or (type(seconds) in (int, float) and 0 < seconds < 1e12)):
        raise DefinitionError(f"Total(window=...) takes a timedelta or a positive number of seconds, not {window!r}.")
    if not (isinstance(per, Term) or per in ("run", "principal", "tenant")):
        raise DefinitionError(f'Total(per=...) takes "run", "principal", "tenant" or a term, not {per!r:.60}.')
    parts = [node_of(Arg(value) if isinstance(value, str) else value), *([per.node] if isinstance(per, Term) else [])]
    if any(each.op in ("total", "condition") for part in parts for each in part.walk()):
        raise DefinitionError("A Total cannot hold another Total, a @rule or another condition.")
    if parts[0].op == "constant" and KINDS[type(parts[0].value)] == "number" and parts[0].value < 0:
        raise DefinitionError("A Total cannot add up a negative number.")
    span = Span("value" if isinstance(per, Term) else per, seconds and float(seconds))
    return Term(Node("total", *parts, value=span))


def User() -> Term:
    """The run's principal, with the fields "id" and "tenant"."""
    return Term(Node("user"))


def Now() -> Term:
    """The time at which the call is judged."""
    return Term(Node("now"))


def If(test: Condition, then: object, otherwise: object) -> Term:
    """One of two values. It is unknown if the test is."""
    if not isinstance(test, Condition):
        raise DefinitionError(f'If takes a rule first, such as Arg("unit") == "cents", not {test!r:.60}.')
    branches = (each.node if isinstance(each, Condition) else node_of(each) for each in (then, otherwise))
    return Term(Node("if", test.node, *branches))
