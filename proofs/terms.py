"""A rule as a formula. This mirrors `core.rules.evaluation`, and what `core.calls` answers it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import z3

from ..core.data.plain import digest
from ..core.policy.condition import Condition
from ..core.policy.tool import Tool
from ..core.rules.shapes import Checker, Shape, shape_of
from ..core.rules.syntax import ARITHMETIC, COMPARISONS, CONNECTIVES, OF_PAST_CALLS, OVER_ITEMS, Node
from ..guards.claims import Approved
from .logic import Expr, Truth, applied, both, choose, either, implies, no, real
from .memory import Memory, State, Sums
from .schemas import declared, part_of, trust_in_field
from .values import JSON, KINDS, ON_TEXT, READ_AS, Algebra, Value, every, flag, merged, number, opposite, some, tagged

SHORT = 3  # a list of up to so many items is modelled item by item
MAX_CHOICES = 2000
START = 1_800_000_000  # the time at which a story is set, unless it needs another


@dataclass
class Setting:
    """What the terms of one moment are about."""

    memory: Memory
    find: Callable[[str], Any]  # the tool that has a name
    returns: Callable[[str], tuple[Any, str]]  # the schema of a tool's result, and the trust in it
    is_untracked: Callable[[str], bool]  # whether nothing is known of the calls of this name
    may_swap: Callable[[str, str], bool]  # whether calls of two tools may end in an order that they cannot begin in
    tool: Tool | None = None
    parameters: Any = None  # the schema of the arguments
    arguments: Mapping[str, Value] = field(default_factory=dict)
    state: State = field(default_factory=dict)
    may_lag: Callable[[str], bool] = lambda tool: False  # whether its latest calls may have come after this moment
    may_be_ahead: Callable[[str], bool] = lambda tool: False
    is_alone: bool = True  # no other call of the run can add to this tool's totals meanwhile


class Moment:
    """One authorization, or one choice of an edge. Its rules share their look-ups, their totals and the time."""

    def __init__(self, algebra: Algebra, setting: Setting) -> None:
        self.algebra, self.setting = algebra, setting
        self._world = algebra.fresh()
        algebra.first_wishes.append(self._world == 0)  # a replay has one answer for all of a step's look-ups
        self.now: Expr | None = None
        self.look_ups: list[tuple[Any, dict[str, Value], Value]] = []
        self.answers: list[tuple[Condition, Truth]] = []  # of the conditions that are code
        self.approvals: dict[str | None, Truth] = {}  # for each scope, whether it approves because the policy asks
        self.asks: list[Truth] = []  # for each entry of `ask=`, whether it applies
        self.tests: list[Truth] = []  # the simple tests that were met, by which states are told apart
        self.counts: list[Expr] = []
        self.sums: list[Expr] = []
        self.matches: list[tuple[str, dict[str, Value]]] = []
        self._totals: dict[tuple[int, Any], Expr] = {}
        self._shapes: Mapping[Node, Shape] = {}
        self._items: dict[int, Value] = {}
        self._findings: dict[int, Value] = {}
        self._checker = Checker()
        self._unasked: dict[str | None, Truth] = {}

    def evaluate(self, rule: Node, is_claim: bool = False) -> Value:
        """Code is asked anew for each rule of a policy. A claim takes the latest answer that the policy had."""
        self._checker = Checker(self.setting.parameters, self.setting.find)
        self._checker.check(rule)
        self._shapes, self._findings = self._checker.shapes, {}
        for node in rule.walk() if is_claim else ():
            if node.op == "condition":
                same = [it for asked, it in self.answers if type(asked) is type(node.value) and asked == node.value]
                self._findings |= {id(node.value): flag(it) for it in same}
        return self._truth(rule)

    def _value(self, node: Node) -> Value:
        value, kind = self._operation(node), self._shapes[node].kind
        if kind in READ_AS and node.op in ("arg", "item", "field", "lookup", "result", "since"):
            value = merged(self.algebra.read_as(kind, value), value.only(kinds=["missing"]))
        if kind == "flag" and node.op not in (*CONNECTIVES, "named") and not self._items:
            self.tests += [value["true"], value["false"]]
        return value

    def _truth(self, node: Node) -> Value:
        value = self._value(node)
        if self._shapes[node].kind == "any" and not self._items:
            self.tests += [value["true"], value["false"]]
        return value

    def _operation(self, node: Node) -> Value:
        op, algebra = node.op, self.algebra
        if op in OF_PAST_CALLS or op == "since":
            return self._past(node)
        if op in OVER_ITEMS:
            return self._over_items(node)
        if op in CONNECTIVES:
            answers = [self._truth(part) for part in node.parts]
            return opposite(answers[0]) if op == "not" else every(answers) if op == "both" else some(answers)
        match op:
            case "constant":
                return algebra.texts.value(node.value)
            case "arg":
                return self.setting.arguments.get(node.value) or algebra.texts.value(None)
            case "item":
                return self._items[node.value]
            case "user":
                return Value({"record": True}, self.setting.memory.user.get(self.setting.state), trust="user")
            case "now":
                return Value({"instant": True}, self._now())
            case "condition":
                return self._condition(node.value)
            case "lookup":
                return self._look_up(node)
            case "total":
                return self._total(node)
            case "is_in" | "contains":
                return self._membership(op, *(node.parts if op == "is_in" else reversed(node.parts)))
            case "if":
                test, then, otherwise = self._truth(node.parts[0]), *map(self._value, node.parts[1:])
                return replace(merged(then.only(test["true"]), otherwise.only(test["false"])), trust="any", kept=None)
        return self._applied(node, *map(self._value, node.parts))

    def _applied(self, node: Node, first: Value, second: Value | None = None) -> Value:
        op, algebra = node.op, self.algebra
        if second is None:
            if op in ("as_number", "as_time"):
                return algebra.read_as(op.removeprefix("as_"), first)
            if op == "exists":
                return Value({"true": first.exists, "false": first["missing"]})
            return first if op == "named" else {"size": algebra.size, "lower": algebra.lower}[op](first)
        if op in ("==", "!="):
            same = algebra.equal(first, second, all(self._shapes[part].kind == "any" for part in node.parts))
            return same if op == "==" else opposite(same)
        if op in COMPARISONS:
            return algebra.ordered(op, first, second)
        if op in ARITHMETIC:
            return algebra.calculate(op, first, second)
        if op in ON_TEXT:
            return algebra.on_text(op, first, second)
        if op == "field":
            return self.field(first, self._shapes[node.parts[0]], second, node.parts[1].bare.op == "constant")
        return {"years_since": algebra.years_since}[op](first, second)

    def _now(self) -> Expr:
        if self.now is None:
            self.now = self.algebra.fresh()
            self.algebra.facts.append(both(self.now >= 0, self.now < 10**11))
            self.algebra.hints.append(both(self.now > 10**8, self.now < 10**10, z3.IsInt(self.now)))
        return self.now

    def _condition(self, condition: Condition) -> Value:
        if isinstance(condition, Approved):
            return flag(self.approved(condition))
        if id(condition) not in self._findings:
            self.answers.append((condition, answer := self.algebra.fresh(z3.Bool)))
            self.algebra.wishes.append(no(answer))
            self._findings[id(condition)] = flag(answer)
        return self._findings[id(condition)]

    def approved(self, condition: Approved) -> Truth:
        """Those whom the policy asks have approved. Others may have too, as after an edit or for a repeat."""
        key = condition.by if isinstance(condition.by, str) else None if condition.by else ""
        if key not in self._unasked:
            self._unasked[key] = self.algebra.fresh(z3.Bool)
            self.algebra.hints.append(no(self._unasked[key]))
        asked = [test for scope, test in self.approvals.items() if condition.accepts(scope)]
        return either(self._unasked[key], *asked)

    # Lists and records

    def _part(self, holder: Value, shape: Shape, of: str, key: Value, name: Any) -> Value:
        """What a list or a record holds under a key."""
        if holder.trust == "user":
            schema, is_there, trust = {"type": "string"} if name else {}, name == "id", "result"
        else:
            schema, is_there = part_of(shape, name, holder.trust) if shape.kind == of else ({}, False)
            trust = trust_in_field(shape, name, holder.trust)
        if trust == "any" or (of == "record" and name is None and "properties" in shape.schema and trust != "result"):
            schema, trust = {}, trust and "typed"
        # A typed value has been read from its JSON, so it is not the value that an untyped rule would see.
        label = f"{of} part {trust} {shape_of(schema, shape.root).kind if trust else ''}"
        tag, x = applied(f"kind of {label}", holder.x, key.x), applied(label, holder.x, key.x)
        marks = [len(each) for each in (self.algebra.facts, self.algebra.hints)]
        value = declared(self.algebra, tag, x, schema, shape.root, trust, is_there)
        for told, mark in zip((self.algebra.facts, self.algebra.hints), marks, strict=True):
            told[mark:] = [implies(both(holder[of], key.exists), both(*told[mark:]))]
        self.algebra.hints.append(implies(both(holder[of], value.among("list", "record")), x > holder.x))
        self.algebra.notes.append(("part", holder.only(kinds=[of]), key, value))
        return value

    def field(self, holder: Value, shape: Shape, key: Value, is_constant: bool) -> Value:
        algebra = self.algebra
        cases = [Value({"missing": both(holder["missing"], key.among(*KINDS))})]
        found = Value()
        if holder["record"] is not False:
            name = algebra.read_as("text", key)
            found = self._part(holder, shape, "record", name, name.constant if is_constant and name.exists else None)
            cases.append(found.only(both(holder["record"], name.exists)))
        if (is_indexed := both(holder["list"], key["number"])) is not False:
            length = algebra.size(holder.only(kinds=["list"])).x
            is_inside = both(key.x >= -length, key.x < length)
            place = number(z3.If(key.x < 0, key.x + length, key.x)).only(both(is_indexed, is_inside, z3.IsInt(key.x)))
            found = self._part(holder, shape, "list", place, None)
            cases += [found.only(place.exists), Value({"missing": both(is_indexed, no(is_inside))})]
        return replace(merged(*cases), trust=found.trust if shape.kind != "any" else holder.trust and "any")

    def _listed(self, whole: Value, shape: Shape) -> tuple[Truth, Sequence[tuple[Truth, Value]]]:
        """Whether it is a short list, and if so its items, each with whether it is there."""
        if isinstance(whole.constant, tuple):
            return True, [(True, self.algebra.texts.value(each)) for each in whole.constant]
        if whole.kept or whole["list"] is False:
            return whole.kept or (False, [])
        length, most = self.algebra.length(whole, "list"), SHORT if len(self._items) < 2 else 1
        places = [number(real(place)).only(length > place) for place in range(most)]
        items = [(place.exists, self._part(whole, shape, "list", place, None)) for place in places]
        return both(whole["list"], length <= most), items

    def _or_unmodelled(self, is_short: Truth, exact: Value, whole: Value, otherwise: Value) -> Value:
        if is_short is True:
            return exact
        is_whole = whole.among("list", "record")
        self.algebra.hints.append(implies(is_whole, is_short))
        self.algebra.loose.append(f"a record's items, or a list of more than {SHORT}")
        return merged(exact.only(is_short), otherwise.only(both(is_whole, no(is_short))))

    def _membership(self, op: str, member: Node, holder: Node) -> Value:
        algebra, shape = self.algebra, self._shapes[holder]
        value, whole = self._value(member), self._value(holder)
        is_constant = holder.op == "constant" and isinstance(holder.value, tuple)
        is_untyped = not is_constant and shape.item.kind == "any" and self._shapes[member].kind == "any"
        otherwise = algebra.unmodelled(f"in {is_untyped} {shape.item.kind}", ("true", "false"), value, whole)
        if isinstance(whole.constant, tuple) and len(whole.constant) > MAX_CHOICES:
            return otherwise
        is_short, items = self._listed(whole, shape)
        answers = []
        for is_there, item in items:
            read = algebra.read_as(shape.item.kind, item) if shape.item.kind in READ_AS else item
            answers.append(every([flag(is_there), algebra.equal(value, read, is_untyped)]))
        found = self._or_unmodelled(is_short, some(answers), whole, otherwise)
        algebra.wishes.append(no(whole["text"]) if shape.kind == "any" else True)  # a list is easier to act out
        in_text = algebra.on_text("contains", whole, value) if op == "contains" else Value()
        return merged(found, in_text).only(value.exists)

    def _over_items(self, node: Node) -> Value:
        op, algebra, (source, body), outer = node.op, self.algebra, node.parts, self._items
        whole = self._value(source)
        is_short, items = self._listed(whole, self._shapes[source])
        answers = []
        for is_there, item in items:
            self._items = outer | {node.value: item}
            marks = len(algebra.facts)
            answers.append((is_there, self._value(body)))
            algebra.facts[marks:] = [implies(both(is_short, is_there), both(*algebra.facts[marks:]))]
        self._items = outer
        # What the body gives depends on the outer items, and on this moment if it asks anything of the world.
        asks = any(each.op in ("arg", "user", "now", "lookup", *OF_PAST_CALLS) for each in body.walk())
        given = [whole, *outer.values(), *([number(self._world)] if asks else [])]
        name = digest(node.outline(names=False), sorted(outer), [self._shapes[each].kind for each in node.walk()])
        kinds = {"where": ["list"], "sum": ["number"]}.get(op, ["true", "false"])
        otherwise = algebra.unmodelled(name, kinds, *given)
        if op == "where":
            is_known = both(*(implies(is_there, it.among("true", "false")) for is_there, it in answers))
            found = self._or_unmodelled(is_short, Value({"list": is_known}, otherwise.x), whole, otherwise)
            kept = [
                (both(is_there, it["true"]), item) for (is_there, it), (_, item) in zip(answers, items, strict=True)
            ]
            return replace(found, kept=(is_short, kept), trust="any")
        if op == "sum":
            amounts = [(is_there, algebra.read_as("number", it)) for is_there, it in answers]
            exact = number(sum((choose(is_there, it.x, real(0)) for is_there, it in amounts), real(0)))
            exact = exact.only(both(*(implies(is_there, it.exists) for is_there, it in amounts)))
        elif op == "any":
            exact = some([every([flag(is_there), it]) for is_there, it in answers])
        else:
            exact = every([some([flag(no(is_there)), it]) for is_there, it in answers])
        return self._or_unmodelled(is_short, exact, whole, otherwise)

    # Look-ups and past calls

    def _arguments(self, node: Node) -> dict[str, Value]:
        tool = self._checker.tool(node.value)
        parameters, found = shape_of(tool.parameters if tool else {}), {}
        for name, part in zip(node.value.arguments, node.parts, strict=True):
            kind, value = parameters.field(name).kind, self._value(part)
            found[name] = self.algebra.read_as(kind, value) if kind in ("text", *READ_AS) else value
        return found

    def _look_up(self, node: Node) -> Value:
        tool, given, algebra = self._checker.tool(node.value), self._arguments(node), self.algebra
        assert tool
        name = f"look up {id(tool)} {list(given)}"
        parts = [self._world, *(part for each in given.values() for part in (each.tag, each.x))]
        tag, x, works = (applied(f"{what} {name}", *parts) for what in ("kind of", "value of", "success of"))
        answer = declared(algebra, tag, x, tool.returns, tool.returns, "result", True)
        answer = answer.only(both(works > 0, *(each.exists for each in given.values())))
        algebra.wishes.append(works > 0)
        self.look_ups.append((tool, given, answer))
        return answer

    def _keys(self, node: Node) -> tuple[Truth, list[Expr]]:
        given = self._arguments(node)
        self.matches.append((node.value.name, given))
        identities = [self.algebra.identity(each) for each in given.values()]
        return both(*(each.exists for each in identities)), [each.x for each in identities]

    def _past(self, node: Node) -> Value:
        algebra, setting, state = self.algebra, self.setting, self.setting.state
        call = node.parts[0] if node.op == "since" else node
        tool, (is_known, keys) = call.value.name, self._keys(call)
        calls = setting.memory.calls_of(tool, call.value.arguments)
        how_many, succeeded, tag, x = (cell.get(state, keys) for cell in calls[1:])
        name = f"{tool} {call.value.arguments}"
        if keys:
            algebra.facts.append(how_many <= (of_all := setting.memory.calls_of(tool, ()).how_many.get(state)))
            self.tests.append(of_all > 0)
        if setting.is_untracked(tool) or setting.may_lag(tool):
            actual = how_many, succeeded, tag, x
            how_many, succeeded, tag, x = (applied(f"{what} {name}", self._world, *keys) for what in calls._fields[1:])
            succeeded = succeeded > 0
            is_same = [one == other for one, other in zip(actual, (how_many, succeeded, tag, x), strict=True)]
            algebra.hints += is_same
            self.tests += [actual[1], actual[0] > 0]
            if not setting.is_untracked(tool):
                algebra.facts.append(either(both(*is_same), how_many <= actual[0] - 1))
                self.counts.append(actual[0])
                algebra.loose.append(f"a call of {tool} that ends while another call is under way")
        algebra.facts += [either(how_many == 0, how_many >= 1), implies(how_many == 0, both(no(succeeded), tag == 0))]
        is_recent: Truth = True
        if node.op == "since":
            marker, (is_marked, marker_keys) = node.parts[1].value, self._keys(node.parts[1])
            before = setting.memory.mark(node).cell.get(state, [*marker_keys, *keys])
            is_unsure = any(setting.is_untracked(it) or setting.may_lag(it) for it in (tool, marker.name))
            if is_unsure or setting.may_swap(tool, marker.name):
                label = f"before {name} {marker[:2]} {call.op == 'count'}"
                algebra.hints.append((guess := applied(label, self._world, *marker_keys, *keys)) == before)
                before = guess
                self.tests += [how_many > 0, succeeded]
                self.counts.append(how_many)
            algebra.facts.append(both(before >= 0, either(before == how_many, before <= how_many - 1)))
            is_known, how_many = both(is_known, is_marked), how_many - before
            is_recent = how_many > 0
        if call.op == "count" or node.op == "since":
            self.counts.append(how_many)
        if call.op == "count":
            if setting.may_be_ahead(tool):
                algebra.facts.append((ahead := applied(f"ahead {name}", self._world, *keys)) >= 0)
                algebra.hints.append(ahead == 0)
                how_many = how_many + ahead
                algebra.loose.append(f"calls of {tool} that are proposed in the same turn, which Count includes")
            algebra.facts.append(z3.IsInt(how_many))
            return number(how_many).only(is_known)
        if call.op == "called":
            return flag(both(is_recent, succeeded), is_known)
        schema, trust = setting.returns(tool)
        if digest(schema) != digest(getattr(self._checker.tool(call.value), "returns", {})):
            trust = ""
        kind = shape_of(schema).kind if trust else "any"
        kinds = (
            JSON if kind == "any" else ("missing", *READ_AS.get(kind, ("true", "false") if kind == "flag" else [kind]))
        )
        stored = tagged(tag, x, kinds)
        algebra.facts += [stored.among(*kinds), implies(succeeded, tag != 0) if trust else True]
        algebra.facts.append(either(succeeded, stored.among("missing", "false")))
        marks = len(algebra.hints), len(algebra.wishes)
        typed = declared(algebra, tag, x, schema, schema, trust, False)
        del algebra.hints[marks[0] :], algebra.wishes[marks[1] :]  # they were given when it was returned
        found = merged(typed.only(is_recent), Value({"missing": no(is_recent)}))
        return replace(found.only(is_known), trust=typed.trust)

    # Totals

    def added(self, sums: Sums) -> tuple[Value, list[Expr]]:
        """What the call adds to a total, and to which row of it."""
        outer = self._shapes, self._findings, self._checker
        amount = self.algebra.read_as("number", self.evaluate(sums.amount))
        owner = self.algebra.identity(self.evaluate(sums.per)) if sums.per else None
        self._shapes, self._findings, self._checker = outer
        keys = [applied("folded", owner.x)] if owner else []
        if owner:
            self.algebra.hints.append(keys[0] == owner.x)
        return amount.only(both(amount.x >= 0, owner.exists if owner else True)), keys

    def _total(self, node: Node) -> Value:
        algebra, setting, span = self.algebra, self.setting, node.value
        assert setting.tool
        sums = setting.memory.sums_of(setting.tool.name, node)
        amount, keys = self.added(sums)
        if (id(sums), span) not in self._totals:
            in_run = sums.in_run.get(setting.state, keys)
            self.sums.append(in_run)
            algebra.facts.append(in_run >= 0)
            if span == ("run", None) and setting.is_alone:
                sent = in_run
            else:
                sent = algebra.fresh()
                algebra.facts.append(sent >= (0 if span.window else in_run))
                earlier = sums.in_all.get("tenant" if span.per == "value" else span.per)
                told = in_run + earlier.get(setting.state, keys) if earlier else in_run
                told = told - sums.expired.get(setting.state, keys) if span.window else told
                algebra.hints.append(sent == told)
                self.sums.append(told)
            if span.per == "run" and setting.is_alone:
                algebra.facts.append(sent <= in_run)
            for (other, wider), theirs in self._totals.items():
                # Other runs may add to a shared total between two readings, but each sum holds when the call is sent.
                if other == id(sums):
                    algebra.facts += [sent <= theirs] if _is_within(span, wider) else []
                    algebra.facts += [theirs <= sent] if _is_within(wider, span) else []
            self._totals[id(sums), span] = sent
        return number(self._totals[id(sums), span] + amount.x).only(amount.exists)


def _is_within(span: Any, wider: Any) -> bool:
    owners = ["run", "principal", "tenant", "value"]
    is_shorter = wider.window is None or (span.window is not None and span.window <= wider.window)
    return is_shorter and owners.index(span.per) <= owners.index(wider.per)
