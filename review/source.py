"""A name for what a function does, the same in every Python version and on every machine.

It is a digest of the function's syntax tree and of the values that its names stand for, helpers included.
Comments, docstrings, annotations, layout and the names of variables do not count.
"""

import ast
import builtins
import dataclasses
import dis
import importlib.util
import inspect
import linecache
import re
import sys
from collections import ChainMap, UserDict, UserList, defaultdict, deque
from collections.abc import Collection, ItemsView, Iterator, KeysView, ValuesView
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import cached_property, lru_cache, partial
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from operator import attrgetter, itemgetter
from pathlib import PurePath
from types import CodeType, FunctionType, MappingProxyType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, get_args, get_origin
from uuid import UUID

from ..core.plain import digest, ordered
from ..core.policy import Condition
from ..core.tool import Tool

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_PACKAGE = __name__.partition(".")[0]
_NUMBERS = (int, float, Decimal, Fraction)
_VALUES = (date, time, timedelta, range, complex, IPv4Address, IPv4Network, IPv6Address, IPv6Network)
_LISTS = (list, deque, UserList, KeysView, ValuesView, ItemsView)
_MAPPINGS = (dict, MappingProxyType, ChainMap, UserDict)
_GETTERS = (itemgetter, attrgetter)
_IGNORED = {"ctx", "kind", "type_comment", "type_params", "annotation", "returns", "simple"}
_INSTALLED = re.compile(r"(site|dist)-packages")
_NUMBERS_KEPT = 12
_MISSING: Any = object()


@dataclasses.dataclass(frozen=True)
class Code:
    """Someone's own code. `digest` is None if its source cannot be read."""

    digest: str | None = None
    numbers: tuple[str, ...] = ()  # those that it holds or names, to show a reader which one changed


def code_of(*subjects: object, settings: bool = True, keywords: Collection[str] = ()) -> Code:
    """Without `settings`, the text, lists and dicts that the code names are taken for addresses, keys and data,
    which differ between machines. `keywords` are the parameters that its caller passes by name.
    """
    reader = _Reader(_home(subjects[0]), settings, set(keywords))
    try:
        described = [reader.value(each) for each in subjects]
    except (_NoSource, RecursionError):
        return Code()
    return Code(digest(described), tuple(reader.numbers) if settings and len(reader.numbers) <= _NUMBERS_KEPT else ())


def is_shipped(subject: object) -> bool:
    """Whether it is interlock's own. The examples count as a user's code."""
    package, _, rest = _module(subject).partition(".")
    return package == _PACKAGE and not rest.startswith("examples")


def is_installed(module: str) -> bool:
    """Whether a module belongs to Python or to an installed package."""
    found = sys.modules.get(module)
    place = getattr(found, "__file__", None) or str(getattr(found, "__path__", ""))
    return module.partition(".")[0] in sys.stdlib_module_names or bool(_INSTALLED.search(place))


def _module(subject: object) -> str:
    while isinstance(subject, partial):
        subject = subject.func
    if isinstance(subject, FunctionType):  # a wrapper takes on the `__module__` of what it wraps
        return str(subject.__globals__.get("__name__"))
    if isinstance(subject, ModuleType):
        return subject.__name__
    owner = subject if inspect.isroutine(subject) or inspect.isclass(subject) else type(subject)
    return getattr(owner, "__module__", None) or "builtins"


def _home(subject: object) -> str:
    return _module(inspect.unwrap(subject) if isinstance(subject, FunctionType) else subject).partition(".")[0]


class _NoSource(Exception):
    pass


class _Reader:
    def __init__(self, home: str, settings: bool, keywords: set[str]) -> None:
        self.home, self.settings, self.keywords = home, settings, keywords
        self.numbers: list[str] = []
        self._seen: dict[tuple[int, int], tuple[int, object]] = {}

    def is_own(self, subject: object) -> bool:
        """Whether it is the application's code, as opposed to a library's, whose version may differ."""
        module = _module(subject)
        package = module.partition(".")[0]
        at_home = package == self.home and package not in sys.stdlib_module_names
        return not is_shipped(subject) and (at_home or not is_installed(module))

    def value(self, value: Any, owner: Any = _MISSING, held: bool = False) -> Any:
        """`owner` is the object that a method is bound to. A `held` text is part of a constant, or of the source."""
        if isinstance(value, Enum):
            return ["enum", value.name, self.value(value.value, held=True)]
        if value is None or isinstance(value, bool) or value is Ellipsis:
            return repr(value)
        if isinstance(value, _NUMBERS):
            self.numbers.append(str(value))
            return ["number", str(value)]
        if isinstance(value, str | bytes):
            return ascii(value) if self.settings or held else "text"
        if isinstance(value, PurePath | UUID):
            return self.value(str(value), held=held)
        if isinstance(value, _GETTERS):
            return repr(value)
        if get_origin(value):  # such as the `Literal` of an allow-list
            return ["type", [self.value(each, held=True) for each in get_args(value)]]
        if isinstance(value, _VALUES):
            return str(value)
        if isinstance(value, re.Pattern):
            return ["pattern", ascii(value.pattern), value.flags]
        if isinstance(value, set | frozenset):
            return ["set", sorted(ordered(self.value(each, held=True)) for each in sorted(value, key=repr))]
        if isinstance(value, tuple):
            return [self.value(each, held=True) for each in value]
        if inspect.ismethod(value):
            return self.value(value.__func__, value.__self__)
        if (key := (id(value), id(owner))) in self._seen:
            return ["again", self._seen[key][0]]
        self._seen[key] = len(self._seen), value  # kept alive, so that its id is not used again
        return self._compound(value, owner)

    def _compound(self, value: Any, owner: Any) -> Any:
        if isinstance(value, (*_LISTS, *_MAPPINGS)):
            if not self.settings:
                return "data"
            if isinstance(value, _LISTS):
                return [self.value(each) for each in value]
            return [[self.value(key), self.value(each)] for key, each in value.items()]
        if isinstance(value, partial):
            self.keywords |= value.keywords.keys()
            bound = {name: self.value(each) for name, each in value.keywords.items()}
            return ["partial", self.value(value.func), [self.value(each) for each in value.args], bound]
        if isinstance(value, Tool):
            return self.value(value.function)
        if isinstance(value, property | cached_property):
            return self.value(value.fget if isinstance(value, property) else value.func, owner)
        if isinstance(value, FunctionType) and self.is_own(value):
            return _Body(self, value, owner).described()
        if (wrapped := _static(value, "__wrapped__")) is not _MISSING and not inspect.isclass(value):
            return self.value(wrapped, owner)
        if isinstance(value, FunctionType) and is_shipped(value):
            return [value.__name__, {name: self.value(each) for name, each in _closure(value).items()}]
        if isinstance(value, ModuleType):
            return self._members(value) if self.is_own(value) else value.__name__
        if inspect.isclass(value) and self.is_own(value):
            return [self._members(each) if self.is_own(each) else each.__name__ for each in value.__mro__]
        if inspect.isclass(value) or inspect.isroutine(value):
            holder = getattr(value, "__self__", None)  # such as the pattern of a `search`
            return [getattr(value, "__name__", ""), None if isinstance(holder, ModuleType) else self.value(holder)]
        return self._instance(value)

    def _members(self, holder: Any) -> Any:
        kinds = (FunctionType, property, staticmethod, classmethod, *_NUMBERS, str, tuple, list, dict, set, frozenset)
        return {
            name: self.value(each)
            for name, each in sorted(vars(holder).items())
            if isinstance(each, kinds) and (not name.startswith("__") or name in ("__call__", "__contains__"))
        }

    def _instance(self, value: Any) -> Any:
        kind: Any = type(value)
        if hasattr(kind, "acomplete"):  # a model: its key and address are no part of the policy
            return [value.provider, value.name]
        configured = is_shipped(value) and (
            callable(value) or isinstance(value, Condition) or kind.__eq__ is not object.__eq__
        )
        if not (self.is_own(value) or configured or isinstance(value, SimpleNamespace)):
            return kind.__name__
        if dataclasses.is_dataclass(value):
            names = [each.name for each in dataclasses.fields(value) if each.compare]
        else:
            names = sorted({*getattr(value, "__dict__", ()), *getattr(kind, "__slots__", ())})
        return [self.value(kind), {name: self.value(_static(value, name)) for name in names}]


class _Body:
    """One function's syntax tree, with each variable numbered in the order in which it appears."""

    def __init__(self, reader: _Reader, function: FunctionType, owner: Any) -> None:
        self.reader, self.function = reader, function
        self.tree = _tree_of(function)
        self.numbered: dict[str, int] = {}
        self.mentions: list[tuple[Any, Any]] = []
        known = {**vars(builtins), **function.__globals__}
        self.outer = {name: known[name] for name in _globals_of(function.__code__) if name in known}
        self.outer |= _closure(function)
        if owner is not _MISSING and function.__code__.co_argcount:
            self.outer[function.__code__.co_varnames[0]] = owner

    def described(self) -> Any:
        tree, function = self.tree, self.function
        arguments = tree.args
        every = [*arguments.posonlyargs, *arguments.args, arguments.vararg, *arguments.kwonlyargs, arguments.kwarg]
        shape = [each and self._variable(each.arg) for each in every]
        by_name = {each.arg: self._variable(each.arg) for each in every if each and each.arg in self.reader.keywords}
        body = self._node(tree.body)
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        # Helpers are read last, once the keywords that they are called with are known.
        values = [self.reader.value(each, held=True) for each in defaults]
        return [shape, by_name, body, values, [self.reader.value(*each) for each in self.mentions]]

    def _variable(self, name: str) -> int:
        return self.numbered.setdefault(name, len(self.numbered))

    def _node(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self._node(each) for each in node if not _says_nothing(each)]
        if isinstance(node, ast.Constant):
            return self.reader.value(node.value, held=True)
        if isinstance(node, ast.Name | ast.Attribute):
            return self._reference(node)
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
        for alias in node.names:
            name = alias.name if isinstance(node, ast.Import) else "." * node.level + (node.module or "")
            package = name.partition(".")[0]
            try:
                spec = importlib.util.find_spec(package) if package else None
                place = spec and (spec.origin or str(spec.submodule_search_locations))
                library = package in sys.stdlib_module_names or not place or _INSTALLED.search(place)
                if package not in ("", self.reader.home) and library:
                    continue
                module = importlib.import_module(name, self.function.__globals__.get("__package__"))
                if isinstance(node, ast.ImportFrom):
                    module = getattr(__import__(module.__name__, fromlist=[alias.name]), alias.name)
            except Exception:
                raise _NoSource from None
            self.mentions.append((module, _MISSING))

    def _reference(self, node: ast.expr) -> Any:
        """A variable, or `a.b.c`, which is followed for as long as it leads through the application's objects."""
        attributes: list[str] = []
        while isinstance(node, ast.Attribute):
            attributes.insert(0, node.attr)
            node = node.value
        if not isinstance(node, ast.Name):
            return [self._node(node), attributes]
        if node.id in self.outer:
            value, owner = self.outer[node.id], _MISSING
            while attributes and (self.reader.is_own(value) or isinstance(value, SimpleNamespace)):
                if (found := _static(value, attributes[0])) is _MISSING or _is_computed(found):
                    break
                on_class = _static(type(value), attributes.pop(0)) is found and not isinstance(found, staticmethod)
                value, owner = found, value if on_class or isinstance(found, classmethod) else _MISSING
            self.mentions.append((value, owner))
            return ["outer", self._variable(node.id), attributes]
        return [self._variable(node.id), attributes]


def _static(holder: object, name: str) -> Any:
    """An attribute, read without running any of the application's code."""
    found = inspect.getattr_static(holder, name, _MISSING)
    if isinstance(found, MemberDescriptorType) and not inspect.isclass(holder):
        return getattr(holder, name, _MISSING)
    return found


def _is_computed(attribute: object) -> bool:
    """Whether a library works it out from its owner, as for an enum's value, so that only the owner can be read."""
    readable = isinstance(attribute, FunctionType | property | cached_property | staticmethod | classmethod)
    return hasattr(type(attribute), "__get__") and not readable and _static(attribute, "__wrapped__") is _MISSING


def _says_nothing(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _closure(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:  # it has not been assigned yet
            continue
    return values


def _globals_of(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals_of(inner)


@lru_cache(maxsize=32)
def _functions_by_line(text: str) -> dict[int, list[_Function]]:
    found = defaultdict(list)
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, _Function):
            found[min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])].append(node)
    return found


def _tree_of(function: FunctionType) -> _Function:
    code = function.__code__
    linecache.checkcache(code.co_filename)
    try:
        on_line = _functions_by_line("".join(linecache.getlines(code.co_filename))).get(code.co_firstlineno, [])
    except SyntaxError:
        raise _NoSource from None
    found = [each for each in on_line if getattr(each, "name", "<lambda>") == code.co_name]
    if len(found) > 1:  # several lambdas on a line: take the innermost whose body holds every instruction
        spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if a and b and c and d and (a, c) != (b, d)]
        found = [each for each in found if spans and all(_holds(each.body, *span) for span in spans)][-1:]
    if not found:
        raise _NoSource
    return found[0]


def _holds(node: Any, start: tuple[int, int], end: tuple[int, int]) -> bool:
    return bool((node.lineno, node.col_offset) <= start and end <= (node.end_lineno, node.end_col_offset))
