"""The `tool` decorator."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, Unpack

from ..core.calls.annotations import innermost, is_context
from ..core.calls.invoking import takes_context
from ..core.errors import DefinitionError
from ..core.policy.call import Schema, ToolContext
from ..core.policy.tool import Effect, P, R, Tool
from .hints import Hints
from .options import Options, assemble, check_callable, check_options
from .results import result_check, result_schema
from .typed import TypedSchema

_PARAMETER_SECTION = re.compile(r"^\s*(Args:|Arguments:|Parameters:?$|Params:|[:@]param )", re.MULTILINE)
# All that describes parameters, in Google's style, NumPy's and Sphinx's.
_PARAMETERS = re.compile(
    r"^(?:Args|Arguments|Parameters|Params):[ \t]*\n(?:[ \t]+.*\n|\n(?=[ \t]))*"
    r"|^Parameters\n-{3,}\n(?:[*\w, ]+ :.*\n|[*\w]+\n(?=[ \t])|[ \t]+.*\n|\n)*"
    r"|^[:@](?:param|type) .*\n(?:[ \t]+.*\n)*",
    re.MULTILINE,
)


# Without `| Any`, mypy takes `tools = [a, b]` for a list of objects when the signatures differ, and `compile` refuses
# it. With it, a wrong call to a tool, or a wrong use of its result, is still reported.
def tool(
    effect: Effect, *, parameters: Mapping[str, Any] | None = None, **options: Unpack[Options]
) -> Callable[[Callable[P, R]], Tool[P, R] | Any]:
    """Make a function a tool. Any mistake in its definition is a `DefinitionError` here, not in a run.

    Args:
        effect: "read" if it changes nothing, "write" if it does. It must be given.
        parameters: A JSON Schema, in place of the function's annotations.
        name: The function's, by default.
        description: The docstring, by default.
        owner: The team that answers for it.
        scope: What a principal must hold to be offered it.
        timeout: Seconds for one attempt, 30 by default. None waits for ever.
        retry: A `Retry`, or a number of attempts.
        ask: When a person must approve a call. By default a write always asks, and a read never.
        require: The rules that must hold, in order. The first that does not denies the call.
        deny: When a call is refused outright.
        key: The arguments that identify a write across all of a tenant's runs.
        status: Finds the receipt of a write whose outcome is unknown, or returns None.
        settles_within: Seconds after which a None from `status` is final.
        idempotent: The service acts once for each `ToolContext.idempotency_key`.
        repeatable: The same write may be made again without asking.
        ends: "escalated" hands the run to a person once the call succeeds.
        preview: Tells the approver what the call would do.
        polling: The same answer many times over is expected, and is not a loop.
    """
    if callable(effect):
        raise DefinitionError(
            f'Tool {_name(effect)}: write @tool(effect="read") if it changes nothing, '
            'or @tool(effect="write") if it does.'
        )

    def decorate(function: Callable[..., Any]) -> Tool:
        name = options.get("name") or _name(function)
        with defining(name):
            check_options(effect, options)
            signature = _signature(function)
            hints = Hints(function)
            description, described = _documentation(function)
            schema: Schema
            if parameters is None:
                schema = TypedSchema(_typed_parameters(function, signature), hints, described)
            else:
                schema = _raw_schema(function, signature, parameters)
            check = result_check(signature.return_annotation, hints) if effect == "read" else None
            returns = result_schema(signature.return_annotation, hints)
            named = {"name": name, "description": options.get("description") or description}
            return assemble(effect, schema, function, {**options, **named}, check_result=check, result_schema=returns)

    return decorate


# Type checkers require `effect`. At run time, leaving it out gets our own error instead of a TypeError.
tool.__defaults__ = (None,)


@contextmanager
def defining(name: str) -> Iterator[None]:
    """Put the tool's name before any `DefinitionError`."""
    try:
        yield
    except DefinitionError as error:
        raise DefinitionError(f"Tool {name}: {error}") from None


def _name(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", None) or getattr(function, "name", type(function).__name__))


def _signature(function: Any) -> inspect.Signature:
    if isinstance(function, Tool):
        raise DefinitionError("it is a tool already. To give it another policy, decorate its .function.")
    if not callable(function) or inspect.isclass(function):
        raise DefinitionError(f"{function!r:.60} is not a function. For a LangChain tool, use from_langchain.")
    # A decorator may gather what a generator yields, so only the outermost function counts.
    for each in (function, type(function).__call__):
        if inspect.isgeneratorfunction(each) or inspect.isasyncgenfunction(each):
            raise DefinitionError("it is a generator, so calling it would do nothing. Return the whole result.")
    try:
        return inspect.signature(function)
    except ValueError:
        raise DefinitionError("its signature cannot be read. Wrap it in a function of your own.") from None


def _documentation(function: Any) -> tuple[str, dict[str, str]]:
    """Return the docstring without its section on parameters, and what that section says of each one."""
    source = innermost(function)
    if inspect.ismethod(source) and source.__name__ == "__call__" and not source.__doc__:
        source = source.__self__
    text = inspect.cleandoc(source.__doc__ or "")
    if not _PARAMETER_SECTION.search(text):
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    rest = [f"{each.args[0].capitalize()}: {each.description}" for each in parsed.meta if each not in parsed.params]
    description = "\n\n".join(filter(None, [(parsed.description or "").strip(), *rest]))
    written = _PARAMETERS.sub("", text + "\n").strip()
    if _words(written) - _words(description):  # the parser drops what it does not know, such as a Warning section
        description = re.sub(r"\n{3,}", "\n\n", written)
    return description, {each.arg_name: each.description for each in parsed.params if each.description}


def _words(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", text.lower()))


def _open_parameters(function: Any, signature: inspect.Signature) -> tuple[list[inspect.Parameter], set[str]]:
    """Return the parameters that a model may fill, and the names of those that it must never reach."""
    parameters = list(signature.parameters.values())
    reserved = set()
    if takes_context(function):
        context = parameters.pop(0)
        if context.kind is context.KEYWORD_ONLY:
            raise DefinitionError(f"the ToolContext is passed by position. Put {context.name} before the *.")
        if context.kind is not context.POSITIONAL_ONLY:
            reserved.add(context.name)
    while isinstance(function, partial):
        reserved |= function.keywords.keys()
        function = function.func
    for each in parameters:
        if each.kind in (each.VAR_POSITIONAL, each.POSITIONAL_ONLY):
            raise DefinitionError(f"{each} is passed by position, but a model names each argument. Name it.")
        if ToolContext.__name__ in str(each.annotation) or is_context(each.annotation, function):
            raise DefinitionError(f"{each.name} must be the first parameter, and annotated just ToolContext.")
    return [each for each in parameters if each.name not in reserved], reserved


def _typed_parameters(function: Any, signature: inspect.Signature) -> list[inspect.Parameter]:
    parameters, _ = _open_parameters(function, signature)
    for each in parameters:
        if each.kind is each.VAR_KEYWORD:
            raise DefinitionError(f"**{each.name} has no schema. Name each parameter, or give parameters=.")
        if each.name == "self" and each.annotation is each.empty:
            raise DefinitionError("it is a method with no object. Make the tool of one: tool(...)(shop.refund).")
    return parameters


def _raw_schema(function: Any, signature: inspect.Signature, parameters: Mapping[str, Any]) -> Schema:
    from .raw import RawSchema

    offered, reserved = _open_parameters(function, signature)
    named = [each for each in offered if each.kind is not each.VAR_KEYWORD]
    schema = RawSchema(parameters, [each.name for each in named] if named == offered else None, reserved)
    check_callable(function, schema.json, "the function")
    for each in named:
        if each.default is each.empty and each.name not in schema.json.get("required", ()):
            raise DefinitionError(f'a call may leave out {each.name}. Give it a default, or list it in "required".')
    return schema
