"""Turning a path that the solver found into a script: plain JSON that says what everyone does, step by step."""

from __future__ import annotations

import string
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from itertools import combinations, product
from typing import Any

import z3

from ..core.data.decimals import EXACT
from ..core.data.plain import plain
from ..core.rules.shapes import shape_of
from ..core.rules.values import identity
from .logic import Deadline, Expr, GaveUp, Solver, Truth, both, either, formula, real
from .schemas import options_of, part_of
from .search import Played
from .terms import START
from .values import EPOCH, ON_TEXT, Texts, Value

Script = list[dict[str, Any]]
MAX_ITEMS = 1000
_VALUES = ("returns", "payload", "now")
_ALPHABET = "1aA" + string.digits + string.ascii_letters + " _#+/:-.@"
_SAMPLES = {
    "date": "2027-01-15",
    "date-time": "2027-01-15T08:00:00+00:00",
    "duration": "P1D",
    "time": "08:00:00",
    "email": "user@example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "uuid4": "00000000-0000-4000-8000-000000000000",
}


def script_of(path: Sequence[Played], texts: Texts, user: Any, deadline: Deadline) -> Script:
    solver = Solver(deadline, *(it.at(both(it.scene.guard, it.scene.facts, it.scene.hints)) for it in path))
    wishes = [it.at(wish) for it in path for wish in it.scene.algebra.first_wishes]
    wishes += [it.at(wish) for it in path for wish in it.scene.algebra.wishes]
    wishes = [wish for wish in wishes if not isinstance(wish, bool)]
    wishes = [
        *_no_edits(path),
        *_no_repeats(path),
        *_steady_clock(path),
        *{wish.get_id(): wish for wish in wishes}.values(),
    ]
    return _Reader(_most_wished(solver, wishes), path, texts, user).script()


def _no_edits(path: Sequence[Played]) -> Iterator[Truth]:
    """An edit is harder to act out than any other wish is to give up, the more so if it takes an earlier run."""
    for name, here in product(("as_a_repeat", "edited"), path):
        if z3.is_expr(happens := here.scene.act.get(name)):
            yield z3.Not(here.at(happens))


def _steady_clock(path: Sequence[Played]) -> Iterator[Truth]:
    """No time passes but what the story tells of."""
    time = Fraction(START)
    for here in path:
        time += Fraction(here.scene.act.get("wait", 0))
        yield from (here.at(it.now) == real(time) for it in here.scene.moments if it.now is not None)


def _no_repeats(path: Sequence[Played]) -> Iterator[Truth]:
    """A write that repeats another goes to staff, which would muddy the story."""
    writes = [each for each in path if each.scene.offer and each.scene.offer.tool.effect == "write"]
    for one, other in combinations(writes[-12:], 2):
        assert one.scene.offer and other.scene.offer
        if (tool := one.scene.offer.tool) is other.scene.offer.tool and not tool.repeatable:
            ours, theirs = one.scene.arguments, other.scene.arguments
            names = [name for name in tool.key or ours if name in ours and name in theirs]
            yield formula(either(*(one.at(ours[name].x) != other.at(theirs[name].x) for name in names)))


def _most_wished(solver: Solver, wishes: Sequence[Truth]) -> Any:
    """A model that grants as many wishes as it easily can. Of those that conflict, the latest is dropped."""
    if not solver.allows():
        raise GaveUp("the path has no values")
    model, switches = solver.model(), [solver.switch(wish) for wish in wishes]
    try:
        while not solver.allows(switches, seconds=1):
            del switches[max(solver.to_blame(switches))]
    except GaveUp:
        return model
    return solver.model()


class _Reader:
    """Builds real values that agree with a model on all that the path's rules asked of them."""

    def __init__(self, model: Any, path: Sequence[Played], texts: Texts, user: Any) -> None:
        self._model, self._path, self._user = model, path, user
        self._texts: dict[Fraction, str] = {Fraction(place): text for text, place in texts.ids.items()}
        self._notes: defaultdict[tuple[str, Fraction], list[tuple[str, Played, Any]]] = defaultdict(list)
        for here in path:
            for what, subject, *rest in here.scene.algebra.notes:
                if kind := self._kind(here, subject):
                    self._notes[kind, self._number(here, subject.x)].append((what, here, rest))

    def script(self) -> Script:
        acts = []
        for place, here in enumerate(self._path):
            act = {name: self._filled(here, name, it) for name, it in here.scene.act.items()}
            if not act.pop("works", True):
                act = {name: it for name, it in act.items() if name != "returns"} | {"fails": True}
            if "begin" in act:
                after = self._path[place + 1].state if self._path[place + 1 :] else {}
                act["begin"] = self._principal(here, after.get(self._user.name, self._user.start))
            for moment in here.scene.moments:
                if moment.now is not None:
                    act["now"] = int(self._number(here, moment.now))
                for condition, answer in moment.answers:
                    act.setdefault("code", {})[str(condition)] = self._holds(here, answer)
                for tool, given, answer in moment.look_ups:
                    if all(self._kind(here, each) not in (None, "missing") for each in given.values()):
                        found = {"tool": tool.name, "arguments": self._arguments(here, given, tool.parameters)}
                        if self._kind(here, answer):
                            found["returns"] = self._value(here, answer, tool.returns, tool.returns, tool.name)
                        if found not in act.setdefault("look_ups", []):
                            act["look_ups"].append(found)
            acts.append({name: it for name, it in act.items() if name in _VALUES or it not in ([], False)})
            if acts[-1].pop("twice", False):  # the same write must be made first, for staff to be asked
                acts.insert(-1, {name: it for name, it in acts[-1].items() if name != "declined"} | {"returns": {}})
            if acts[-1].pop("as_a_repeat", False):  # an earlier run must make the same write, for staff to be asked
                first = {name: it for name, it in acts[-1].items() if name not in ("edited", "fails", "outage")}
                acts = [*acts[:-1], {"returns": {}} | first, *acts]
        return acts

    def _filled(self, here: Played, name: str, it: Any) -> Any:
        if name == "arguments":
            return self._arguments(here, it, here.scene.offer.tool.parameters if here.scene.offer else {})
        if isinstance(it, tuple):
            return self._value(here, it[0], it[1], it[1], "answer")
        return self._holds(here, it) if z3.is_expr(it) else it

    def _principal(self, here: Played, user: Expr) -> dict[str, Any]:
        x = self._number(here._replace(pairs=[]), user)
        named = self._record(x, {"properties": {"id": {"type": "string"}, "tenant": {"type": "string"}}}, {}, 0)
        return {"id": f"user-{abs(hash(x)) % 1000 + 1}", "tenant": None} | {
            n: named[n] for n in ("id", "tenant") if n in named
        }

    def _arguments(self, here: Played, given: dict[str, Value], parameters: Any) -> dict[str, Any]:
        shape = shape_of(parameters)
        found = {
            name: self._value(here, it, part_of(shape, name, "")[0], parameters, name) for name, it in given.items()
        }
        return {name: it for name, it in found.items() if it is not None or self._takes_null(shape, name)}

    @staticmethod
    def _takes_null(shape: Any, name: str) -> bool:
        schema = part_of(shape, name, "")[0]
        return name in shape.schema.get("required", ()) or (
            isinstance(schema, dict) and schema.get("default") is not None
        )

    def _holds(self, here: Played, truth: Truth) -> bool:
        return truth if isinstance(truth, bool) else bool(z3.is_true(self._model.eval(here.at(truth), True)))

    def _number(self, here: Played, x: Expr) -> Fraction:
        found = self._model.eval(here.at(x), True)
        found = found.approx(20) if z3.is_algebraic_value(found) else found
        return Fraction(found.as_string()) if z3.is_rational_value(found) else Fraction(0)

    def _kind(self, here: Played, value: Value) -> str | None:
        return next((kind for kind, test in value.kinds.items() if self._holds(here, test)), None)

    def _value(self, here: Played, value: Value, schema: Any, root: Any, name: str, depth: int = 0) -> Any:
        kind, x = self._kind(here, value), self._number(here, value.x)
        if (shape := shape_of(schema, root)).kind == "any":  # of a union, the alternative that has this kind
            shape = next((it for each in options_of(schema, root) if (it := shape_of(each, root)).kind == kind), shape)
        if kind in ("true", "false"):
            return kind == "true"
        if kind == "number":
            exact = EXACT.divide(Decimal(x.numerator), Decimal(x.denominator))
            return int(x) if x.denominator == 1 else float(x) if Decimal(str(float(x))) == exact else str(exact)[:40]
        if kind in ("date", "instant", "duration"):
            length = timedelta(microseconds=int(x * 10**6))
            return plain(
                length if kind == "duration" else (EPOCH + length).date() if kind == "date" else EPOCH + length
            )
        if kind == "text":
            return self._text(x, shape.schema, name)
        if depth > 8 or kind not in ("list", "record"):
            return None
        return self._record(x, shape.schema, root, depth) if kind == "record" else self._list(x, shape, name, depth)

    def _record(self, x: Fraction, schema: Any, root: Any, depth: int) -> dict[str, Any]:
        shape = shape_of({"type": "object", **schema}, root)
        found: dict[str, Any] = {}
        for what, here, rest in self._notes["record", x]:
            if what == "part" and self._kind(here, rest[0]):
                name = self._text(self._number(here, rest[0].x), {}, "key")
                if (shape.fields is None or name in shape.fields) and found.get(name) is None:
                    found[name] = self._value(here, rest[1], part_of(shape, name, "")[0], root, name, depth + 1)
        for name in schema.get("required", ()):
            found.setdefault(name, sample(part_of(shape, name, "")[0], root, name))
        return {name: it for name, it in found.items() if it is not None or self._takes_null(shape, name)}

    def _list(self, x: Fraction, shape: Any, name: str, depth: int) -> list[Any]:
        schema, length = part_of(shape, None, "")[0] if shape.kind == "list" else {}, 0
        found: dict[Fraction, Any] = {}
        for what, here, rest in self._notes["list", x]:
            if what == "length":
                length = min(int(self._number(here, rest[0].x)), MAX_ITEMS)
            elif what == "part" and self._kind(here, rest[0]):
                found[self._number(here, rest[0].x)] = self._value(here, rest[1], schema, shape.root, name, depth + 1)
        if not self._notes["list", x]:
            return list(sample(shape.schema, shape.root, name) or ())
        return [
            found[Fraction(at)] if Fraction(at) in found else sample(schema, shape.root, name) for at in range(length)
        ]

    def _text(self, x: Fraction, schema: Any, name: str) -> str:
        if x not in self._texts:
            self._texts[x] = fresh = (
                f"{name.removesuffix('_id')}-{sum(place < 0 or place.denominator > 1 for place in self._texts) + 1}"
            )
            while list(self._texts.values()).count(fresh) > 1:
                self._texts[x] = fresh = f"{fresh}x"
            self._texts[x] = self._fitting(x, fresh, schema)
        return self._texts[x]

    def _fitting(self, x: Fraction, fresh: str, schema: Any) -> str:
        """Some text of which each operation that was applied to it gives what the model says."""
        tests, stems, length = [], [fresh], None
        for what, here, rest in self._notes["text", x]:
            if what == "read" and self._kind(here, rest[0]):
                value = self._value(here, rest[0], {}, {}, "")
                return value if isinstance(value, str) else str(identity(Decimal(str(value))))
            if what in ON_TEXT and self._kind(here, rest[1]):
                piece = self._value(here, rest[0], {}, {}, "text")
                tests.append((what, piece, self._holds(here, rest[1]["true"])))
            elif what == "lower" and (lowered := self._number(here, rest[0].x)) != x:
                stems.insert(0, self._text(lowered, {}, "text").upper())
            elif what == "length":
                length = min(int(self._number(here, rest[0].x)), 10**6)
        if not tests and length is None and len(stems) == 1:
            return sample(schema, {}, fresh) if "format" in schema or "pattern" in schema else _sized(fresh, schema)
        starts = ["", *(piece for op, piece, holds in tests if holds and op == "starts_with")]
        ends = [
            "",
            *(f"@{it}" if op == "is_at" else it for op, it, holds in tests if holds and op in ("ends_with", "is_at")),
        ]
        inside = "".join(piece for op, piece, holds in tests if holds and op == "contains")
        for start, stem, end in product(starts[::-1], [*stems, "q", "7", ""], ends[::-1]):
            text = f"{start}{inside}{stem}{end}"
            if length is not None and len(text) < length:
                text = f"{start}{inside}{stem}{'z' * (length - len(text))}{end}"
            is_free = text not in self._texts.values() or text == fresh
            if (
                is_free
                and length in (None, len(text))
                and all(ON_TEXT[op](text, it) == holds for op, it, holds in tests)
            ):
                return text
        return fresh


def _sized(text: str, schema: Any) -> str:
    return text.rjust(schema.get("minLength", 0), "x")[-schema.get("maxLength", 10**6) :]


def sample(schema: Any, root: Any, name: str, depth: int = 0) -> Any:
    """Some value of a schema, for a place that no rule looks at."""
    options = options_of(schema, root)
    schema = next((each for each in options if each.get("type") != "null"), {})
    if "const" in schema or schema.get("enum") or schema.get("examples"):
        return schema["const"] if "const" in schema else (schema.get("enum") or schema["examples"])[0]
    kind = shape_of(schema, root).kind
    if depth > 8 or (depth > 2 and any(each.get("type") == "null" for each in options)):
        return None
    if kind == "record":
        named = schema.get("properties", {})
        return {each: sample(named.get(each), root, each, depth + 1) for each in schema.get("required", ())}
    if kind == "list":
        items = schema.get("prefixItems") or [schema.get("items")] * schema.get("minItems", 0)
        return [sample(each, root, name, depth + 1) for each in items]
    if kind == "number":
        least = schema.get("minimum", schema.get("exclusiveMinimum", 0) + 1)
        return min(least, schema.get("maximum", schema.get("exclusiveMaximum", least + 1) - 1))
    if "pattern" in schema:
        return _matching(schema["pattern"])
    return True if kind == "flag" else _SAMPLES.get(schema.get("format", "")) or _sized(name, schema)


def _matching(pattern: str) -> str:
    """Text that fits a pattern, found a character at a time by asking whether it could yet come to fit."""
    import regex

    text = ""
    while len(text) < 80 and not regex.fullmatch(pattern, text, timeout=1):
        fits = [text + each for each in _ALPHABET if regex.fullmatch(pattern, text + each, partial=True, timeout=1)]
        if not fits:
            break
        # Repeating the last character would stay in a part such as `[a-z]+` for ever.
        text = (
            next((it for it in fits if regex.fullmatch(pattern, it)), None)
            or fits[-1 if text[-3:] == fits[0][-1] * 3 else 0]
        )
    return text
