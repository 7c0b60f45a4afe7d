"""Recognising `ToolContext` in an annotation, which may be a string, an alias or have a type argument."""

import ast
import builtins
import inspect
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial, reduce
from typing import Annotated, Any, ForwardRef, get_args, get_origin
from weakref import WeakKeyDictionary

from ..policy.call import ToolContext

# A local alias can be looked up only while its frame lives, so the first answer for each function is kept.
_answers: WeakKeyDictionary[Any, dict[str, bool | None]] = WeakKeyDictionary()


def innermost(function: Any) -> Any:
    """Return the user's own function, behind any partials, decorators and `__call__`."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return innermost(function.func)
    return function if inspect.isroutine(function) or inspect.isclass(function) else function.__call__


def local_names(source: Any) -> dict[str, Any]:
    """Return the variables of the running frames that defined a function. A string annotation captures none."""
    module, home = getattr(source, "__globals__", None), getattr(source, "__qualname__", "")
    found: dict[str, Any] = {}
    frame = inspect.currentframe() if "." in home else None
    while frame:
        if frame.f_globals is module and home.startswith(frame.f_code.co_qualname + "."):
            found = dict(frame.f_locals) | found
        frame = frame.f_back
    return found


def is_context(annotation: Any, function: Callable[..., Any]) -> bool | None:
    """Whether an annotation of the function means `ToolContext`. None if it names nothing that exists at run time."""
    if isinstance(annotation, type) and not get_origin(annotation):
        return annotation is ToolContext
    source = innermost(function)
    source = getattr(source, "__func__", source)
    known: dict[str, bool | None] = {}
    with suppress(TypeError):  # it cannot be hashed, or weakly referred to
        known = _answers.setdefault(source, known)
    if (text := repr(annotation)) not in known:
        names = ChainMap(local_names(source), getattr(source, "__globals__", {}), vars(builtins))
        try:
            known[text] = _means_context(annotation, names)
        except (KeyError, AttributeError, NameError, SyntaxError, RecursionError):
            known[text] = None
    return known[text]


def _means_context(annotation: Any, names: Mapping[str, Any]) -> bool:
    """Only the outermost name is looked up, so a type argument may be imported under `TYPE_CHECKING`."""
    match annotation:
        case str(text) | ForwardRef(__forward_arg__=text) | ast.Constant(value=str(text)):
            inner: Any = ast.parse(text.strip(), mode="eval").body
        case ast.Subscript(ast.Name("Annotated") | ast.Attribute(attr="Annotated"), ast.Tuple([first, *_])):
            inner = first
        case ast.Subscript(value=generic):
            inner = generic
        case ast.Name(ToolContext.__name__) | ast.Attribute(attr=ToolContext.__name__):
            return True
        case ast.Name() | ast.Attribute():
            head, *attributes = ast.unparse(annotation).split(".")
            inner = reduce(getattr, attributes, names[head])
        case _ if origin := get_origin(annotation):
            inner = get_args(annotation)[0] if origin is Annotated else origin
        case _ if type(annotation).__name__ == "TypeAliasType":  # of typing, or of typing_extensions
            inner = annotation.__value__
        case _:
            return annotation is ToolContext
    return _means_context(inner, names)
