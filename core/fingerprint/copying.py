"""A copy of the values that some code is bound to, taken without running any of the application's code."""

import builtins
import dataclasses
import inspect
import os
import re
import sys
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import ItemsView, Iterable, KeysView, ValuesView
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import cached_property, lru_cache, partial
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from operator import attrgetter, itemgetter
from pathlib import PurePath
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, get_args, get_origin
from uuid import UUID

from ..data.decimals import EXACT
from .bindings import Bindings, closure
from .names import Path, Write, bare, blocks, names_in
from .source import Source, is_installed, is_shipped, module_of, source_of

DATA = "data"
MAX_ENTRIES = 10_000  # a larger collection is data, whatever its name
_MAX_DEPTH = 40
_MISSING: Any = object()
_VALUES = (date, time, timedelta, range, complex, IPv4Address, IPv4Network, IPv6Address, IPv6Network)
_MAPPINGS = (dict, MappingProxyType, ChainMap, UserDict)
_COLLECTIONS = (list, set, deque, UserList, KeysView, ValuesView, ItemsView, *_MAPPINGS)
_SCALARS = (str, bytes, int, float, Decimal, Fraction, Enum, PurePath, UUID, type(None), *_VALUES)
_MEMBERS = (
    FunctionType,
    property,
    cached_property,
    staticmethod,
    classmethod,
    tuple,
    frozenset,
    *_COLLECTIONS,
    *_SCALARS,
)
_SETTING = re.compile(
    r"(?:^|_)(?:config|configuration|cfg|conf|setting|option|opt|param|policy|mode|env|environment|sandbox|live|dry"
    r"|limit|max|maximum|min|minimum|threshold|cap|allowed|allowlist|denylist|url|endpoint|host|region)s?(?:_|$)",
    re.IGNORECASE,
)
_ENVIRONMENT = re.compile(r"sandbox|live|prod|production|staging|test", re.IGNORECASE)
_LIBRARY_SETTINGS = ("env", "environment", "mode", "host", "endpoint", "api_base", "region")
_SETTER = re.compile(r"_?(?:set|use|switch|configure|go|load|reload)(?:_|$)")
_SECRET = re.compile(
    r"(?:^|_)(?:(?:api)?key|token|secret|password|passwd|credentials?|dsn|authorization)$", re.IGNORECASE
)


@dataclasses.dataclass(slots=True)
class Number:
    text: str


@dataclasses.dataclass(slots=True)
class Unordered:
    """A dict's keys and values, or a set's members with None."""

    entries: list[tuple[Any, Any]]


@dataclasses.dataclass(slots=True)
class Shared:
    """An object that may be reached by several routes, or from itself."""

    value: Any = None


@dataclasses.dataclass(slots=True)
class Named:
    """A value in a variable, attribute or key. It is data, not a setting, if the program writes to that name."""

    name: str  # an attribute's starts with ".", and a key's with "["
    value: Any
    declared: bool  # its name, or its owner's, says that it is a setting
    whole: bool = True  # false if the code only takes one entry from it


@dataclasses.dataclass(slots=True)
class Function:
    code: CodeType
    source: Source
    package: str | None
    defaults: list[Any] = dataclasses.field(default_factory=list)
    outer: dict[Path, Any] = dataclasses.field(default_factory=dict)


class Copier:
    """Copies values into plain JSON and the classes above. `for_review` is as in `Fingerprint`."""

    def __init__(self, subject: object, for_review: bool, noted: dict[FunctionType, Bindings]) -> None:
        while inner := _inner(subject):
            subject = inner
        self.home, self.for_review = module_of(subject).partition(".")[0], for_review
        self.complete = True  # false if the code names something that is not defined yet
        self.keywords: set[str] = set()
        self.writes: set[tuple[str, Write]] = set()
        self.sources: set[Source] = set()
        self._folders = _folders(subject)
        self._seen: dict[tuple[int, int, bool], tuple[Shared, object]] = {}
        self._noted = noted  # earlier bindings, to use in place of today's
        self._own: dict[str, bool] = {}
        self._depth = 0

    def is_own(self, subject: object) -> bool:
        """Whether it is the application's code, as opposed to a library's, whose version may differ."""
        module = module_of(subject)
        if module not in self._own:
            package = module.partition(".")[0]
            is_standard = package in sys.stdlib_module_names or is_shipped(subject)
            self._own[module] = not is_standard and (package == self.home or not is_installed(module))
        return self._own[module]

    def named(self, name: str, value: Any, owner: Any = _MISSING, declared: bool = False, fixed: bool = False) -> Any:
        """Copy what a name holds. It is `fixed` if it was handed to the code, as by `partial` or a default."""
        if type(value) in (FunctionType, BuiltinFunctionType, ModuleType, type):
            return self._shared(value, owner, False)
        marked, name = name, bare(name)
        if _is_proxy(value) or (name.startswith("__") and name.endswith("__") and not callable(value)):
            return DATA
        if self.for_review and isinstance(value, str | bytes) and _SECRET.search(name):
            return "text"
        declared = declared or _is_setting(name) or (type(value) is str and bool(_ENVIRONMENT.fullmatch(value)))
        if isinstance(value, _COLLECTIONS) and not declared and not self.for_review:
            entries = value.values() if isinstance(value, _MAPPINGS) else value
            # A table of records is data even under a constant's name. So is an empty one, which has yet to be filled.
            first = next(iter(entries), _MISSING)
            if not ((fixed or name.isupper()) and (isinstance(first, _SCALARS) or inspect.isroutine(first))):
                return DATA
        copy = self.value(value, owner, declared)
        return copy if isinstance(value, MethodType | type | ModuleType) else Named(marked, copy, declared)

    def value(self, value: Any, owner: Any = _MISSING, declared: bool = False) -> Any:
        """`owner` is the object that a method is bound to."""
        if value is None or value is True or value is False or value is Ellipsis:
            return repr(value)
        if type(value) is FunctionType:
            return self._shared(value, owner, False)
        if type(value) is str:
            return self._text(value)
        if _is_proxy(value):
            return DATA
        if isinstance(value, Enum):
            return ["enum", value.name, self.value(value.value, declared=True)]
        if isinstance(value, Decimal):
            return Number(EXACT.to_sci_string(value))
        if isinstance(value, int | float | Fraction):
            return Number(hex(value) if isinstance(value, int) and value.bit_length() > 4000 else str(value))
        if isinstance(value, str | PurePath | UUID):
            return self._text(str(value))
        if isinstance(value, bytes | itemgetter | attrgetter):
            return ascii(value)
        if isinstance(value, _VALUES):
            return str(value)
        if isinstance(value, re.Pattern):
            return ["pattern", ascii(value.pattern), value.flags]
        if inspect.ismethod(value):
            value, owner = value.__func__, value.__self__
            if not self.is_own(value) and not _inner(value):
                return [getattr(value, "__name__", ""), self.value(owner)]
        if isinstance(value, tuple | frozenset):  # whether two equal ones are one object is up to Python
            return self._collection(value, declared)
        return self._shared(value, owner, declared and not callable(value))

    def _text(self, text: str) -> str:
        for folder in self._folders:
            if (text + os.sep).startswith(folder + os.sep):
                return ascii(text.removeprefix(folder))
        return ascii(text)

    def _shared(self, value: Any, owner: Any, declared: bool) -> Any:
        if (key := (id(value), id(owner), declared)) in self._seen:
            return self._seen[key][0]
        if self._depth >= _MAX_DEPTH:
            return DATA
        shared = Shared()
        self._seen[key] = shared, (value, owner)  # kept alive, so that their ids are not used again
        self._depth += 1
        try:
            shared.value = self._compound(value, owner, declared)
        except Exception:  # an object that cannot be read, or that another thread is changing, is no setting
            if type(value) is FunctionType:
                raise
            shared.value = DATA
        finally:
            self._depth -= 1
        return shared

    def _compound(self, value: Any, owner: Any, declared: bool) -> Any:
        if isinstance(value, FunctionType) and self.is_own(value):
            return self._function(value, owner)
        if isinstance(value, ModuleType):
            return self._members(value) if self.is_own(value) else value.__name__
        if isinstance(value, _COLLECTIONS):
            return self._collection(value, declared)
        if get_origin(value):  # such as the `Literal` of an allow-list
            return ["type", [self.value(each) for each in get_args(value)]]
        if isinstance(value, partial):
            return self._partial(value)
        if isinstance(value, property):
            return self.value(value.fget, owner)
        if not inspect.isclass(value) and (inner := _inner(value)):
            return self.value(inner, owner)
        if isinstance(value, FunctionType) and is_shipped(value):
            return [value.__name__, self._all(closure(value).items(), fixed=True)]
        if inspect.isclass(value) and self.is_own(value):
            return [self._members(each) if self.is_own(each) else each.__name__ for each in value.__mro__]
        if inspect.isclass(value) or inspect.isroutine(value):
            holder = getattr(value, "__self__", None)  # such as the pattern of a `search`, or the list of an `append`
            held = DATA if isinstance(holder, _COLLECTIONS) and not self.for_review else holder
            return [getattr(value, "__name__", ""), None if isinstance(holder, ModuleType) else self.value(held)]
        return self._instance(value, declared)

    def _collection(self, value: Any, declared: bool) -> Any:
        if len(value) > MAX_ENTRIES and isinstance(value, _COLLECTIONS) and not self.for_review:
            return DATA
        if not value and isinstance(value, _COLLECTIONS):
            return DATA
        if isinstance(value, _MAPPINGS):
            pairs = [(key, f"[{key}" if isinstance(key, str) else "", each) for key, each in list(value.items())]
            return Unordered([(self.value(k), self.named(n, v, declared=declared, fixed=True)) for k, n, v in pairs])
        members = [self.named("", each, declared=declared, fixed=True) for each in list(value)]
        return Unordered([(each, None) for each in members]) if isinstance(value, set | frozenset) else members

    def _partial(self, value: partial[Any]) -> Any:
        self.keywords |= value.keywords.keys()
        code = getattr(value.func, "__code__", None)
        names = code.co_varnames[inspect.ismethod(value.func) : code.co_argcount] if code else ()
        args = [self.named(names[n] if n < len(names) else "", each, fixed=True) for n, each in enumerate(value.args)]
        return ["partial", self.value(value.func), args, self._all(value.keywords.items(), fixed=True)]

    def _all(self, pairs: Iterable[tuple[str, Any]], declared: bool = False, fixed: bool = False) -> dict[str, Any]:
        return {name: self.named(name, each, declared=declared, fixed=fixed) for name, each in pairs}

    def _members(self, holder: Any) -> Any:
        """A class or module, without what Python, `Enum` and pydantic add to it."""
        return self._all(
            (f".{name}" if inspect.isclass(holder) else name, each)
            for name, each in sorted(vars(holder).items())
            if isinstance(each, _MEMBERS)
            and not name.startswith("model_")
            and (not (name.startswith("_") and name.endswith("_")) or _is_written_out(name, each))
        )

    def _instance(self, value: Any, declared: bool) -> Any:
        kind: Any = type(value)
        if is_shipped(value):
            if hasattr(kind, "acomplete"):  # a model: its key and address are no part of the policy
                return [value.provider, value.name]
            if not (callable(value) or hasattr(kind, "finding") or kind.__eq__ is not object.__eq__):
                return kind.__name__
        elif not (self.is_own(value) or isinstance(value, SimpleNamespace) or kind.__name__ == "Namespace"):
            return self._of_library(value)
        if dataclasses.is_dataclass(value):
            names = [each.name for each in dataclasses.fields(value) if each.compare]
        else:
            held = {
                *getattr(value, "__dict__", ()),
                *(n for each in kind.__mro__ for n in vars(each).get("__slots__", ())),
            }
            names = sorted(n for n in held if n[:2] != "__" and not isinstance(_static(kind, n), cached_property))
        declared = declared or _holds_settings(value)
        return [self.value(kind), {name: self._attribute(value, name, declared) for name in names}]

    def _of_library(self, value: Any) -> Any:
        """A library's object counts by its type, and by the address, mode or secret that it holds."""
        kind = type(value).__name__
        if _static(value, "base_url") is not _MISSING:
            return [kind, str(value.base_url)]
        if hasattr(type(value), "get_secret_value") and not self.for_review:
            return [kind, self.value(value.get_secret_value())]
        if kind.lower().endswith(("url", "dsn", "zoneinfo")):
            return [kind, str(value)]
        held = _static(value, "__dict__") is not _MISSING and vars(value)
        texts = {name: each for name, each in (held or {}).items() if type(each) is str and name in _LIBRARY_SETTINGS}
        return [kind, texts] if texts else kind

    def _attribute(self, holder: Any, name: str, declared: bool) -> Any:
        value, kind = _static(holder, name), type(holder)
        if isinstance(start := _static(kind, "__init__"), FunctionType) and self.is_own(start):
            self.sources.add(source_of(start.__code__, start.__code__.co_filename))
        return self.named(f".{name}", value, declared=declared, fixed=_is_frozen(holder))

    def _function(self, function: FunctionType, owner: Any) -> Function:
        bindings = self._noted.get(function) or Bindings.of(function)
        code, known = function.__code__, bindings.globals
        copy = Function(code, bindings.source, function.__globals__.get("__package__"))
        self.sources.add(copy.source)
        enclosed = dict(bindings.enclosed)
        self.complete &= len(enclosed) == len(code.co_freevars)
        if owner is not _MISSING and code.co_argcount:
            enclosed[code.co_varnames[0]] = owner
        for block in blocks(code):
            names = names_in(block)
            if not _SETTER.match(code.co_name):  # what a setter assigns is a setting still
                self.writes |= names.writes
            for path, is_global in names.paths.items():
                value = (
                    known.get(path[0], vars(builtins).get(path[0], _MISSING))
                    if is_global
                    else enclosed.get(path[0], _MISSING)
                )
                if value is not _MISSING:
                    followed, found = self._follow(path, value)
                    copy.outer[followed] = found
                elif is_global and block.co_flags & inspect.CO_OPTIMIZED:  # a class body also reads its own names so
                    self.complete = False
        defaults = function.__defaults__ or ()
        named = zip(code.co_varnames[code.co_argcount - len(defaults) :], defaults, strict=False)
        copy.defaults = [*self._all([*named, *(function.__kwdefaults__ or {}).items()], fixed=True).values()]
        return copy

    def _follow(self, path: Path, value: Any) -> tuple[Path, Any]:
        """Follow `a.b["c"]` for as long as it leads through the application's objects, and copy what is there."""
        name, owner, holder, declared, length = path[0], _MISSING, _MISSING, False, 1
        tables: list[tuple[str, bool]] = []
        for step in path[1:]:
            if _is_proxy(value):
                break
            if value is os and step == "environ":
                value, length = os.environ, length + 1
                continue
            if (value is os or value is os.environ) and step.startswith("[") and not self.for_review:
                found = self.named(step[1:], os.environ.get(step[1:]))
                return path[: length + 1], found if getattr(found, "declared", False) else DATA
            within = declared or _is_setting(bare(name)) or _holds_settings(value)
            if step.startswith("[") and isinstance(value, dict | MappingProxyType):
                tables.append((name, within))
                name, value, owner, holder = step, value.get(step[1:]), _MISSING, _MISSING
            elif not step.startswith("[") and (self.is_own(value) or isinstance(value, SimpleNamespace)):
                found = _static(value, step)
                if isinstance(cached := _static(type(value), step), cached_property):
                    found = cached
                if found is _MISSING or _is_proxy(found) or _is_computed(found):
                    self.complete &= not isinstance(value, ModuleType)
                    break
                on_class = _static(type(value), step) is found and not isinstance(found, staticmethod)
                owner = value if on_class or isinstance(found, classmethod) else _MISSING
                name, holder, value = step if isinstance(value, ModuleType) else f".{step}", value, found
            else:
                break
            declared, length = within, length + 1
        if holder is not _MISSING and owner is _MISSING and not isinstance(holder, type | ModuleType):
            copy = self._attribute(holder, bare(name), declared)
        else:
            copy = self.named(name, value, owner, declared)
        for table, is_declared in tables:
            copy = Named(table, copy, is_declared or getattr(copy, "declared", False), whole=False)
        return path[:length], copy


@lru_cache(maxsize=4096)
def _is_setting(name: str) -> bool:
    return bool(_SETTING.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)))


def _holds_settings(value: Any) -> bool:
    return _is_setting((value if isinstance(value, type) else type(value)).__name__)


def _is_proxy(value: Any) -> bool:
    """Whether it stands for another object, such as the current request, so that even `isinstance` would run code."""
    kind: Any = type(value)
    return _hides_its_class(kind)


@lru_cache(maxsize=1024)
def _hides_its_class(kind: type) -> bool:
    return any("__class__" in vars(each) for each in kind.__mro__[:-1])


def _is_frozen(value: Any) -> bool:
    kind = type(value)
    return bool(
        getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
        or getattr(kind, "model_config", {}).get("frozen")
    )


def _is_written_out(name: str, member: object) -> bool:
    """Whether it is a special method that someone wrote, as opposed to one that `dataclass` made."""
    wanted = name in ("__call__", "__contains__", "__getitem__", "__init__", "__post_init__", "__enter__", "__exit__")
    return (
        wanted
        and isinstance(member, FunctionType)
        and (name != "__init__" or member.__code__.co_filename != "<string>")
    )


def _folders(subject: object) -> tuple[str, ...]:
    """The folder of the code's file, and those above it up to where it is imported from. They move with the code."""
    known = getattr(getattr(subject, "__func__", subject), "__globals__", None) or getattr(
        sys.modules.get(module_of(subject)), "__dict__", {}
    )
    return _folders_above(known.get("__file__") or "", known.get("__package__") or "")


@lru_cache(maxsize=1024)
def _folders_above(file: str, package: str) -> tuple[str, ...]:
    above = PurePath(file).parents[: package.count(".") + 2 if package else 1]
    return tuple(str(each) for each in above if each.name)


def _inner(wrapper: Any) -> Any:
    """The function that a decorator, an adapter or a tool stands for, if any."""
    if isinstance(wrapper, FunctionType):
        return vars(wrapper).get("__wrapped__") or vars(wrapper).get("func")
    if isinstance(wrapper, partial | cached_property):
        return wrapper.func
    if is_shipped(wrapper) and hasattr(type(wrapper), "spec"):
        return wrapper.function
    return None if (found := _static(wrapper, "__wrapped__")) is _MISSING or inspect.isclass(wrapper) else found


def _static(holder: object, name: str) -> Any:
    """An attribute, read without running any of the application's code."""
    found = inspect.getattr_static(holder, name, _MISSING)
    if isinstance(found, MemberDescriptorType) and not inspect.isclass(holder):
        return getattr(holder, name, _MISSING)
    return found


def _is_computed(attribute: object) -> bool:
    """Whether a library works it out from its owner, as for an enum's value, so that only the owner can be read."""
    if isinstance(
        attribute, FunctionType | MethodType | property | cached_property | staticmethod | classmethod | partial
    ):
        return False
    return hasattr(type(attribute), "__get__") and _static(attribute, "__wrapped__") is _MISSING
