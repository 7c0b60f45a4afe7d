"""One name for what a piece of code does. Approvals, the comparison of policies and `interlock diff` all use it.

It is made in two steps. When a tool or rule is defined, `code_values` copies the values that its code is bound to,
through the helpers in the application's own modules; or, if none of them can change, `code_bindings` just notes them.
When the digest is first needed, this module joins that copy with each function's syntax tree. Comments, docstrings,
annotations, layout and the names of variables do not count, and neither do the Python version, the process or the
folder. A function with no source counts by its bytecode, which only the same Python version reproduces.

Settings count, and data does not. Python does not tell them apart, so the code's own use of a name decides:

| The name | It is data if |
|---|---|
| says that it is a setting: `config`, `limit`, `mode` | this code writes to it, or its files count it up or down |
| is in capitals | this code writes to it, or a function in its files changes it in place |
| any other | a function in its files writes to it |

A list, dict or set is data too, unless its name says that it is a setting, or it holds plain values and is a constant,
a default, an argument of `partial` or a frozen object's field. So is what comes from the clock or from chance.
"""

import ast
import importlib.util
import sys
from collections.abc import Collection
from functools import cached_property
from types import CodeType, FunctionType
from typing import Any, get_args

from ..data.plain import digest, ordered
from ..data.value_class import value_class
from .bindings import Bindings, note_if_fixed
from .copying import DATA, Copier, Function, Named, Number, Shared, Unordered
from .names import GETTERS, Path, Write, bare
from .source import INSTALLED, Tree

_IGNORED = {"ctx", "kind", "type_comment", "type_params", "annotation", "returns", "simple"}


@value_class
class Reading:
    digest: str
    numbers: tuple[str, ...]  # those that the code holds or names
    from_source: bool  # false if some function counted by its bytecode


class Fingerprint:
    """Some functions or objects, with the values that they are bound to now. Only a digest of those is ever stored.

    `keywords` are the parameters that the caller passes by name. `for_review` is for a comparison between two fresh
    processes, perhaps on different machines: every collection that the code does not write to counts, and no text
    under a name such as `API_KEY` does.
    """

    def __init__(self, *subjects: object, keywords: Collection[str] = (), for_review: bool = False) -> None:
        self._subjects, self._keywords, self._for_review = subjects, keywords, for_review
        self._is_complete = False
        self._take()

    def _take(self) -> None:
        self._noted: dict[FunctionType, Bindings] = {}
        self._copied = None
        if not note_if_fixed(self._subjects, self._noted):
            self._noted = {}
            self._copied = self._copy()

    def _copy(self) -> tuple[Copier, list[Any]]:
        copier = Copier(self._subjects[0], self._for_review, self._noted)
        return copier, [copier.value(each) for each in self._subjects]

    def complete(self) -> None:
        """Take the values again if the code named something that was not defined yet, such as a global below it."""
        if self._is_complete:
            return
        late = (word in f.__globals__ for f, each in self._noted.items() for word in each.words - each.globals.keys())
        if not self._copied[0].complete if self._copied else any(late):
            self._take()
        self._is_complete = True

    @cached_property
    def reading(self) -> Reading:
        self.complete()
        copier, copies = self._copied or self._copy()
        reader = _Reader(copier, {*self._keywords, *copier.keywords})
        return Reading(digest(reader.read(copies)), tuple(reader.numbers), reader.from_source)

    @property
    def digest(self) -> str:
        return self.reading.digest


class _Reader:
    """Turns a copy into plain JSON."""

    def __init__(self, copier: Copier, keywords: set[str]) -> None:
        self.copier, self.keywords = copier, keywords
        self.numbers: list[str] = []
        self.from_source = True
        self._seen: dict[int, int] = {}

    def read(self, copy: Any) -> Any:
        match copy:
            case list():
                return [self.read(each) for each in copy]
            case dict():
                return {name: self.read(copy[name]) for name in sorted(copy)}
            case Number():
                self.numbers.append(copy.text)
                return ["number", copy.text]
            case Unordered():
                # To sort the keys, each is read on its own, so that the order of a set cannot show in the result.
                entries = sorted(copy.entries, key=lambda entry: self._alone(entry[0]))
                return ["set", [[self.read(key), self.read(value)] for key, value in entries]]
            case Named():
                return DATA if self.is_data(copy) else self.read(copy.value)
            case Shared():
                if id(copy) in self._seen:
                    return ["again", self._seen[id(copy)]]
                if copy.value != DATA and isinstance(copy.value, Function | list | dict | Unordered | Shared):
                    self._seen[id(copy)] = len(self._seen)
                return self.read(copy.value)
            case Function():
                return self._function(copy)
        return copy

    def _alone(self, copy: Any) -> str:
        if isinstance(copy, str):
            return copy
        reader = _Reader(self.copier, set(self.keywords))
        reader._seen = dict(self._seen)
        return ordered(reader.read(copy))

    def is_data(self, named: Named) -> bool:
        if not (name := bare(named.name)):
            return False
        spelled = {way: named.name if way in ("assigned", "counted") else name for way in get_args(Write)}
        own = {way for way in spelled if (spelled[way], way) in self.copier.writes}
        anywhere = {way for way in spelled for source in self.copier.sources if way in source.writes_to(spelled[way])}
        ignored = set() if named.whole else {"entry"}
        if isinstance(inner := named.value, Shared) and _is_instance(inner.value):
            ignored |= {"changed", "entry"}  # `bank.add(...)` is a method, and each attribute is judged by its own name
        if named.declared:
            others = {"counted"}
        else:
            others = {"counted", "changed", "entry", "unique", *(() if name.isupper() else ("assigned",))}
        return bool((own | (anywhere & others)) - ignored)

    def _function(self, function: Function) -> Any:
        if tree := function.source.tree_of(function.code):
            return _Body(self, function, tree).described()
        self.from_source = False
        outer = [[path, self.read(function.outer[path])] for path in sorted(function.outer)]
        return [self._bytecode(function.code), self.read(function.defaults), outer]

    def _bytecode(self, item: Any) -> Any:
        if not isinstance(item, CodeType):
            return self.read(self.copier.value(item))
        parameters = item.co_varnames[: item.co_argcount + item.co_kwonlyargcount]
        constants = [self._bytecode(each) for each in item.co_consts]
        return [
            item.co_code.hex(),
            item.co_exceptiontable.hex(),
            parameters,
            item.co_freevars,
            item.co_names,
            constants,
        ]


def _is_instance(copy: Any) -> bool:
    return isinstance(copy, list) and len(copy) == 2 and isinstance(copy[1], dict)


class _Body:
    """One function's syntax tree, with each variable numbered in the order in which it appears."""

    def __init__(self, reader: _Reader, function: Function, tree: Tree) -> None:
        self.reader, self.function, self.tree = reader, function, tree
        self.numbered: dict[str, int] = {}
        self.mentions: list[Any] = []

    def described(self) -> Any:
        arguments = self.tree.args
        every = [*arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs, arguments.kwarg]
        shape = [each and self._variable(each.arg) for each in every]
        by_name = {each.arg: self._variable(each.arg) for each in every if each and each.arg in self.reader.keywords}
        body = self._node(self.tree.body)
        # Helpers are read last, once the keywords that they are called with are known.
        return [shape, by_name, body, self.reader.read(self.function.defaults), self.reader.read(self.mentions)]

    def _variable(self, name: str) -> int:
        return self.numbered.setdefault(name, len(self.numbered))

    def _node(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self._node(each) for each in node if not _says_nothing(each)]
        if isinstance(node, ast.Constant):
            return self.reader.read(self.reader.copier.value(node.value))
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call) and (found := self._reference(node)):
            return found
        if isinstance(node, ast.JoinedStr):  # some versions leave an empty text in a format
            return ["format", [self._node(each) for each in node.values if getattr(each, "value", None) != ""]]
        if isinstance(node, ast.AnnAssign) and node.value:
            return self._node(ast.Assign([node.target], node.value))
        if isinstance(node, ast.keyword) and node.arg:
            self.reader.keywords.add(node.arg)
        if isinstance(node, ast.Import | ast.ImportFrom):
            self._note_imports(node)
        if not isinstance(node, ast.AST):
            return node
        fields = {}
        for field, inner in sorted(ast.iter_fields(node), key=lambda pair: pair[0]):
            if field in _IGNORED or inner is None or inner == []:
                continue
            if isinstance(node, ast.alias) and field == "name":
                fields[field] = [inner, None if node.asname else self._variable(inner.partition(".")[0])]
            elif (
                isinstance(inner, str)
                and field in ("arg", "name", "asname", "rest")
                and not isinstance(node, ast.keyword)
            ):
                fields[field] = [self._variable(inner)]
            elif isinstance(node, ast.Global | ast.Nonlocal):
                fields[field] = [self._variable(each) for each in inner]
            else:
                fields[field] = self._node(inner)
        return [type(node).__name__, fields]

    def _note_imports(self, node: ast.Import | ast.ImportFrom) -> None:
        """What a function imports as it runs counts too, if it is the application's. A library is left unloaded."""
        copier = self.reader.copier
        for alias in node.names:
            name = alias.name if isinstance(node, ast.Import) else "." * node.level + (node.module or "")
            package = name.partition(".")[0]
            try:
                spec = importlib.util.find_spec(package) if package else None
                place = spec and (spec.origin or str(spec.submodule_search_locations))
                library = package in sys.stdlib_module_names or not place or INSTALLED.search(place)
                if package not in ("", copier.home) and library:
                    continue
                found = importlib.import_module(name, self.function.package)
                if isinstance(node, ast.ImportFrom):
                    found = getattr(__import__(found.__name__, fromlist=[alias.name]), alias.name)
            except Exception:  # the function will fail in the same way
                self.reader.from_source = False
                continue
            self.mentions.append(copier.named(alias.name, found))

    def _reference(self, node: ast.expr) -> Any:
        """A variable or `a.b["c"]`, in which the part that leads to a copied value is replaced by that value."""
        start, steps = _steps(node)
        outer = self.function.outer
        if not isinstance(node, ast.Name | ast.Attribute):
            # A key stays in the tree, since the dict may be data.
            if isinstance(start, ast.Name) and steps and (path := (start.id, *steps)) in outer:
                self.mentions.append(outer[path])
                rest = self._node(node.args[1:]) if isinstance(node, ast.Call) else []
                return ["entry", self._variable(start.id), steps, rest]
            return None
        attributes: list[str] = []
        while isinstance(node, ast.Attribute):
            if isinstance(start, ast.Name) and (copied := self._copied((start.id, *steps))):
                self.mentions.append(outer[copied])
                return ["outer", self._variable(start.id), self._kept(copied) + attributes]
            attributes.insert(0, node.attr)
            node, steps = node.value, steps[:-1]
        if not isinstance(node, ast.Name):
            return [self._node(node), attributes]
        if (node.id,) in outer:
            self.mentions.append(outer[node.id,])
            return ["outer", self._variable(node.id), attributes]
        # In `(a or b).c`, Python takes `c` straight from `b`, so that is what was copied.
        self.mentions += [outer[path] for path in sorted(outer) if path[0] == node.id]
        return [self._variable(node.id), attributes]

    def _copied(self, path: Path) -> Path | None:
        """The path as it was copied, in which Python has spelled `self.__rate` as `self._Bank__rate`."""
        if path in self.function.outer:
            return path
        owners = [each.lstrip("_") for each in self.function.code.co_qualname.split(".")]
        spellings = (tuple(f"_{owner}{each}" if each.startswith("__") else each for each in path) for owner in owners)
        return next((each for each in spellings if each in self.function.outer), None)

    def _kept(self, path: Path) -> list[str]:
        """The names of attributes count only where they lead to data, which has no value to tell it by."""
        copy = self.function.outer[path]
        return [*path[1:]] if copy == DATA or (isinstance(copy, Named) and self.reader.is_data(copy)) else []


def _steps(node: ast.expr) -> tuple[ast.expr, list[str]]:
    """The start of `a.b["c"].get("d")`, and its steps as a `Path` spells them."""
    match node:
        case ast.Attribute(value=inner, attr=step):
            pass
        case ast.Subscript(value=inner, slice=ast.Constant(value=str(key))):
            step = f"[{key}"
        case ast.Call(ast.Attribute(inner, getter), [ast.Constant(value=str(key)), *_], []) if getter in GETTERS:
            step = f"[{key}"
        case _:
            return node, []
    start, steps = _steps(inner)
    return start, [*steps, step]


def _says_nothing(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
