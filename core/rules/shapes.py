"""What is known of a term's type before any call, and the mistakes that this shows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from ..errors import DefinitionError, suggestion
from .sentences import phrase
from .syntax import ARITHMETIC, COMPARISONS, CONNECTIVES, OF_PAST_CALLS, OVER_ITEMS, NamedTool, Node, Source
from .values import CALCULATIONS, KINDS, READERS, Kind

Schema = Mapping[str, Any]
_EMPTY: Schema = {}
_JSON_KINDS: dict[Any, Kind] = {
    "string": "text",
    "integer": "number",
    "number": "number",
    "boolean": "flag",
    "array": "list",
    "object": "record",
}
_FORMATS: dict[Any, Kind] = {"date": "time", "date-time": "time", "duration": "duration"}
_WORDS = {"flag": "true or false", "text": "text", "time": "a date or a time", "any": "anything"}
# For each operation: the kinds that each of its parts may have, and the kind that it gives.
_SIGNATURES: dict[str, tuple[list[tuple[Kind, ...]], Kind]] = {
    "size": ([("list", "record", "text")], "number"),
    "lower": ([("text",)], "text"),
    "starts_with": ([("text",), ("text",)], "flag"),
    "ends_with": ([("text",), ("text",)], "flag"),
    "is_at": ([("text",), ("text",)], "flag"),
    "as_number": ([("text", "number")], "number"),
    "as_time": ([("text", "time")], "time"),
    "years_since": ([("time",), ("time",)], "number"),
    "now": ([], "time"),
    "condition": ([], "flag"),
}


class Shape(NamedTuple):
    kind: Kind = "any"
    schema: Schema = _EMPTY
    root: Schema = _EMPTY  # what a `$ref` in the schema points into

    @property
    def fields(self) -> Collection[str] | None:
        """The names of a record's fields, if it can have no others."""
        is_open = self.schema.get("additionalProperties", False) is not False or "patternProperties" in self.schema
        is_open = is_open or any(word in self.schema for word in ("allOf", "anyOf", "oneOf"))
        return None if is_open else self.schema.get("properties")

    def field(self, name: Any) -> Shape:
        named = self.schema.get("properties", {})
        return shape_of(named[name], self.root) if name in named else ANY if named else self.item

    @property
    def item(self) -> Shape:
        """The shape of every item of a list, or of every value of a record."""
        if "prefixItems" in self.schema or "properties" in self.schema:
            return ANY
        return shape_of(self.schema.get("items" if self.kind == "list" else "additionalProperties"), self.root)


ANY = Shape()
_USER = {"type": "object", "properties": {"id": {"type": "string"}, "tenant": {"type": "string"}}}


def shape_of(schema: Any, root: Schema | None = None) -> Shape:
    """Read a JSON Schema. A value that may be null has the shape that it has otherwise."""
    root = schema if root is None else root
    for _ in range(20):  # a schema may refer to itself
        if not isinstance(schema, Mapping):
            break
        options = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
        if "$ref" in schema:
            folder, _, name = str(schema["$ref"]).removeprefix("#/").partition("/")
            schema = holder.get(name) if isinstance(holder := root.get(folder), Mapping) else None
        elif len(options) == 1 and "type" not in schema:
            schema = options[0]
        elif [isinstance(each, Mapping) and each.get("type") for each in options] == ["number", "string"]:
            return Shape("number")  # a Decimal
        else:
            types = schema.get("type")
            kinds = {
                _JSON_KINDS.get(each) for each in (types if isinstance(types, list) else [types]) if each != "null"
            }
            kind = (kinds.pop() if len(kinds) == 1 else None) or "any"
            return Shape(_FORMATS.get(schema.get("format"), kind) if kind == "text" else kind, schema, root)
    return ANY


class Checker:
    """Works out the shape of each node, or raises `DefinitionError`.

    A rule is checked as it is written, again when its tool is defined, and again when an agent is compiled. Each time
    more is known: first neither `arguments` nor `find`, which gives the tool that has a name.
    """

    def __init__(self, arguments: Schema | None = None, find: Callable[[str], NamedTool] | None = None) -> None:
        self._arguments, self._find = shape_of(arguments or {}), find
        self._items: dict[int, Shape] = {}
        self.shapes: dict[Node, Shape] = {}

    def tool(self, source: Source) -> NamedTool | None:
        return source.tool or (self._find(source.name) if self._find else None)

    def expect(self, node: Node, *kinds: Kind) -> Shape:
        if (shape := self.check(node)).kind not in ("any", *kinds):
            wanted = " or ".join(map(_words, kinds))
            fix = " Compare it with something, or use .exists()." if kinds == ("flag",) else _conversion(shape, *kinds)
            raise DefinitionError(f"In a rule, {phrase(node)} is {_words(shape.kind)}, where {wanted} is needed.{fix}")
        return shape

    def check(self, node: Node) -> Shape:
        shape = self.shapes[node] = self._shape(node)
        return shape

    def _shape(self, node: Node) -> Shape:
        op, parts = node.op, node.parts
        if op in _SIGNATURES:
            for part, kinds in zip(parts, _SIGNATURES[op][0], strict=True):
                self.expect(part, *kinds)
            return Shape(_SIGNATURES[op][1])
        if op in CONNECTIVES:
            for part in parts:
                self.expect(part, "flag")
            return Shape("flag")
        if op in COMPARISONS:
            return self._comparison(node)
        if op in ARITHMETIC:
            return self._calculation(node)
        if op == "lookup" or op in OF_PAST_CALLS:
            return self._call(node)
        if op in OVER_ITEMS:
            return self._over_items(node)
        if op == "is_in":  # only `contains` looks for a piece of text
            self.expect(parts[1], "list", "record")
        if op in ("is_in", "contains"):
            return self._membership(*(parts if op == "is_in" else reversed(parts)))
        return self._other(node)

    def _other(self, node: Node) -> Shape:
        parts = node.parts
        match node.op:
            case "constant":
                return Shape(KINDS[type(node.value)])
            case "arg":
                return _field(self._arguments, node.value, "A rule names {}, which is not an argument.")
            case "user":
                return shape_of(_USER)
            case "item":
                return self._items.get(node.value, ANY)
            case "field":
                holder = self.expect(parts[0], "record", "list")
                keys: list[Kind] = ["number"] if holder.kind == "list" else ["text", "number", "time"]
                self.expect(parts[1], *keys)
                if (key := parts[1].bare).op != "constant" or holder.kind == "list":
                    return holder.item
                whose = phrase(parts[0]).replace("{", "{{").replace("}", "}}")
                return _field(holder, str(key.value), f"A rule names {{}}, which is not a field of {whose}.")
            case "total":
                self.expect(parts[0], "number")
                for per in parts[1:]:
                    self.expect(per, "text", "number", "time", "flag")
                return Shape("number")
            case "if":
                self.expect(parts[0], "flag")
                then, otherwise = self.check(parts[1]), self.check(parts[2])
                self._alike(parts[1], then, parts[2], otherwise)
                return Shape(then.kind) if then.kind == otherwise.kind else ANY
        first, *_ = map(self.check, parts)
        return Shape("flag") if node.op == "exists" else first

    def _comparison(self, node: Node) -> Shape:
        left, right = node.parts
        self._alike(left, self.check(left), right, self.check(right))
        kinds = {self.shapes[part].kind for part in node.parts}
        if node.op not in ("==", "!=") and (kinds == {"text"} or kinds & {"flag", "list", "record"}):
            self.expect(left if self.shapes[left].kind != "any" else right, "number", "time", "duration")
        return Shape("flag")

    def _alike(self, left: Node, one: Shape, right: Node, other: Shape) -> None:
        if "any" not in (one.kind, other.kind) and one.kind != other.kind:
            raise DefinitionError(
                f"A rule compares {phrase(left)}, which is {_words(one.kind)}, with {phrase(right)}, which is "
                f"{_words(other.kind)}.{_conversion(one, other.kind) or _conversion(other, one.kind)}"
            )
        for side, shape, constant in (left, one, right.bare), (right, other, left.bare):
            choices = [shape.schema["const"]] if "const" in shape.schema else shape.schema.get("enum")
            if choices and shape.kind == "text" and constant.op == "constant" and constant.value not in choices:
                hint = suggestion(constant.value, [str(each) for each in choices])
                raise DefinitionError(f"In a rule, {phrase(side)} can never be {phrase(constant)}. {hint}")

    def _membership(self, member: Node, holder: Node) -> Shape:
        shape, whole = self.check(member), self.expect(holder, "list", "record", "text")
        if holder.op == "constant" and whole.kind == "list":
            for each in holder.value:
                self._alike(member, shape, Node("constant", value=each), Shape(KINDS[type(each)]))
        elif whole.kind in ("list", "text"):
            self._alike(member, shape, holder, whole.item if whole.kind == "list" else whole)
        return Shape("flag")

    def _calculation(self, node: Node) -> Shape:
        left, right = (self.expect(part, "number", "time", "duration").kind for part in node.parts)
        kinds = {
            kind
            for (op, one, other), (kind, _) in CALCULATIONS.items()
            if op == node.op and left in ("any", one) and right in ("any", other)
        }
        if not kinds:
            raise DefinitionError(
                f"A rule cannot work out {phrase(node)}: that is {_words(left)} {node.op} {_words(right)}. "
                "For a length of time, use timedelta(days=...)."
            )
        return Shape(kinds.pop()) if len(kinds) == 1 else ANY

    def _call(self, node: Node) -> Shape:
        source: Source = node.value
        tool = self.tool(source)
        parameters = shape_of(tool.parameters if tool else {})
        if tool and node.op == "lookup" and (why := tool.why_not_a_look_up):
            raise DefinitionError(f"A rule looks up {tool.name}, which {why}. Use a read, or Result({tool.name}).")
        for name, part in zip(source.arguments, node.parts, strict=True):
            wanted = _field(parameters, name, f"A rule names {{}}, which is not an argument of {source.name}.")
            given = self.check(part)
            if {wanted.kind, given.kind} != {"text", "time"}:
                self._alike(Node("arg", value=name), wanted, part, given)
        for name in parameters.schema.get("required", ()) if node.op == "lookup" else ():
            if name not in source.arguments:
                raise DefinitionError(f'The look-up of {source.name} lacks an argument. Add {name}=Arg("{name}").')
        if node.op in ("called", "count"):
            return Shape("flag" if node.op == "called" else "number")
        return shape_of(tool.returns) if tool else ANY

    def _over_items(self, node: Node) -> Shape:
        whole, outer = self.expect(node.parts[0], "list", "record"), self._items
        if any(each.op in ("total", "condition") for each in node.parts[1].walk()):
            raise DefinitionError(f"The function of .{node.op}() cannot hold a Total, a @rule or another condition.")
        self._items = outer | {node.value: whole.item}
        self.expect(node.parts[1], "number" if node.op == "sum" else "flag")
        self._items = outer
        if node.op == "where":
            return Shape("list", {"items": whole.item.schema or {"type": _as_json(whole.item.kind)}}, whole.root)
        return Shape("number" if node.op == "sum" else "flag")


def _field(record: Shape, name: str, complaint: str) -> Shape:
    if (fields := record.fields) is not None and name not in fields:
        raise DefinitionError(f"{complaint.format(name)} {suggestion(name, fields)}")
    return record.field(name)


def _as_json(kind: Kind) -> str | None:
    return "number" if kind == "number" else None


def _words(kind: Kind) -> str:
    return _WORDS.get(kind, f"a {kind}")


def _conversion(shape: Shape, *wanted: Kind) -> str:
    """How to mend a mismatch, if there is an obvious way."""
    if shape.kind == "text" and (readers := [f".as_{each}()" for each in wanted if each in ("number", "time")]):
        return f" If the text holds one, add {' or '.join(readers)}."
    if shape.kind in READERS and "duration" in wanted:
        return " For a length of time, use timedelta(days=...)."
    return " Make both sides the same type."
