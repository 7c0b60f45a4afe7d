"""The public names, and which of them have no docstring. docs/reference/python.md says which modules are public."""

import ast
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import pairwise
from types import ModuleType

from typing_extensions import is_protocol

MODULE_LINK = re.compile(r"^\| \[`([\w.]+)`\]\([^)]+\)", re.MULTILINE)


def names(module: ModuleType) -> list[str]:
    """What the module exports: its `__all__`, or else the public classes and functions that it defines."""
    if hasattr(module, "__all__"):
        return list(module.__all__)
    defined = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
    return [name for name in defined if not name.startswith("_")]


def members(cls: type) -> list[str]:
    """A class's public methods and properties, but for those that it inherits from another library."""
    found = [
        name
        for base in _own_bases(cls)
        for name, value in vars(base).items()
        if inspect.isfunction(value) or isinstance(value, property | cached_property | classmethod | staticmethod)
    ]
    return [name for name in dict.fromkeys(found) if not name.startswith("_")]


def fields(cls: type) -> dict[str, tuple[str, str]]:
    """A class's public fields, each with its type as written and the comment at the end of its line."""
    found = {}
    for base in reversed(_own_bases(cls)):
        source = textwrap.dedent(inspect.getsource(base))
        for each in ast.parse(source).body[0].body:
            if isinstance(each, ast.AnnAssign) and not each.target.id.startswith("_"):
                comment = source.splitlines()[each.end_lineno - 1].partition("  # ")[2]
                found[each.target.id] = ast.unparse(each.annotation), re.sub(r"(type: ignore|noqa).*", "", comment)
    return {name: each for name, each in found.items() if name not in members(cls) and each[0] != "KW_ONLY"}


def undocumented(modules: Sequence[ModuleType]) -> Iterator[str]:
    """The full name of each module, export, method and property that has no docstring."""
    known = protocols(modules)
    for module in modules:
        if not module.__doc__:
            yield module.__name__
        for name in names(module):
            if not docstring(module, name):
                yield f"{module.__name__}.{name}"
            if inspect.isclass(value := getattr(module, name)):
                for member in members(value):
                    if not (member_docstring(value, member) or promised(value, member, known)):
                        yield f"{module.__name__}.{name}.{member}"


def protocols(modules: Sequence[ModuleType]) -> list[type]:
    """The protocols that these modules export."""
    exports = [getattr(module, name) for module in modules for name in names(module)]
    return [each for each in exports if inspect.isclass(each) and is_protocol(each)]


def promised(cls: type, name: str, known: Sequence[type]) -> str | None:
    """A member's docstring in a protocol whose methods the class all has, such as `Checkpointer` for a store."""
    for protocol in known:
        methods = [each for each in members(protocol) if inspect.isfunction(getattr(protocol, each, None))]
        if methods and name in members(protocol) and all(hasattr(cls, each) for each in methods):
            return member_docstring(protocol, name)
    return None


def member_docstring(cls: type, name: str) -> str | None:
    """A method's or a property's docstring, or that of the one of ours that it overrides."""
    texts = [vars(base)[name].__doc__ for base in _own_bases(cls) if vars(base).get(name) is not None]
    return next(map(inspect.cleandoc, filter(None, texts)), None)


def docstring(module: ModuleType, name: str) -> str | None:
    """The export's own docstring. That of a constant or a type alias is the string after its assignment."""
    value = getattr(module, name)
    if inspect.isclass(value):
        text = vars(value).get("__doc__")
        return None if text and text.split("(")[0] == value.__name__ else text  # dataclasses make one up
    if inspect.isroutine(value):
        return value.__doc__
    ours = [each for key, each in list(sys.modules.items()) if key.split(".")[0] == _package(module)]
    texts = [_assignments(each).get(name) for each in ours if vars(each).get(name) is value]
    return next(filter(None, texts), None)


def _own_bases(cls: type) -> list[type]:
    return [base for base in cls.__mro__ if _package(base) == _package(cls)]


def _package(value: type | ModuleType) -> str:
    return (value.__name__ if inspect.ismodule(value) else value.__module__).split(".")[0]


@cache
def _assignments(module: ModuleType) -> dict[str, str]:
    found = {}
    for statement, after in pairwise(ast.parse(inspect.getsource(module)).body):
        match statement, after:
            case (
                ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)),
                ast.Expr(value=ast.Constant(value=str(text))),
            ):
                found[name] = inspect.cleandoc(text)
    return found
