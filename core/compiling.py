"""Checking the arguments of `Graph.compile`, and making a definition of them."""

import inspect
import math
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict, TypeVar

from .calls.toolbox import Redact
from .clock import Clock
from .conversation.model import Model, ModelError, Prompt, Reply
from .conversation.output import Output
from .conversation.prices import unknown_price
from .errors import DefinitionError, GraphError
from .graph.edge import Edge
from .graph.extension import Extension
from .graph.state import State
from .graph.step import marks_of
from .graph.table import CheckedGraph
from .policy.call import ToolContext
from .policy.claim import Claim
from .policy.tool import Retry, Tool, Toolset, flatten
from .principal import Principal, check_name
from .runs.run import Run
from .runs.waits import node_waits_of
from .runtime.observer import Observer
from .state.definition import Definition, sub_agent_of
from .state.run_state import inside
from .storage import Checkpointer
from .subagents.handoff import HANDOFF
from .turns.memory import remember_tool

AnswerT = TypeVar("AnswerT")
# Each of these functions may be sync or async.
Done: TypeAlias = Callable[[], object] | Callable[[ToolContext], object] | Callable[[ToolContext, AnswerT], object]
Deps: TypeAlias = Callable[[Principal], object]
Retriever: TypeAlias = Callable[[ToolContext, str], Iterable[object] | Awaitable[Iterable[object] | None] | None]


class Options(TypedDict, total=False):
    """The further keywords of `Graph.compile`. `Definition` describes each."""

    name: str
    clock: Clock
    redact: Redact | None
    result_tokens: int
    memory: bool
    retrieve: Sequence[Retriever]
    recall_tokens: int
    model_retry: Retry
    model_timeout: float
    observers: Sequence[Observer]
    on_wait: Callable[[Run], object] | None
    on_stop: Callable[[Run], object] | None
    extensions: Sequence[Extension]
    claims: Sequence[Claim]


class NoModel:
    """Stands for the model of a graph in which nodes propose every call."""

    provider, name, window = "scripted", "no model", 10**9

    def complete(self, prompt: Prompt) -> Reply:
        raise ModelError("The agent was compiled with no model.")

    async def acomplete(self, prompt: Prompt) -> Reply:
        return self.complete(prompt)


def define(
    graph: CheckedGraph,
    model: Model | None,
    tools: Iterable[Tool | Toolset],
    instructions: str,
    checkpointer: Checkpointer | None,
    output: Any,
    done: Done[Any] | None,
    deps: Deps | None,
    options: Options,
) -> Definition:
    """Make a definition from the arguments of `Graph.compile`, or raise an error that names the wrong one."""
    if unknown := set(options) - set(Options.__annotations__):
        raise DefinitionError(f"compile() has no option {min(unknown)}.")
    if isinstance(checkpointer, type) or not hasattr(checkpointer, "acquire") or checkpointer is None:
        raise DefinitionError('compile() needs a checkpointer=, such as SQLite("runs.db"), or Memory() in tests.')
    if model is None and not any(marks_of(function).needs_model for function in graph.nodes.values()):
        model = NoModel()
    if model is None or isinstance(model, type) or not hasattr(model, "complete"):
        raise DefinitionError(f'model= takes a model, such as Anthropic("claude-sonnet-5-6"), not {model!r:.60}.')
    if not isinstance(instructions, str):
        raise DefinitionError(f"instructions= takes text, not {type(instructions).__name__}.")
    if not isinstance(tools, Iterable):
        raise DefinitionError("tools= takes a list of tools.")
    for name, function in [
        ("done", done),
        ("deps", deps),
        *((n, options.get(n)) for n in ("redact", "on_wait", "on_stop")),
    ]:
        if function is not None and not callable(function):
            raise DefinitionError(f"{name}= takes a function, not {type(function).__name__}.")
    if inspect.iscoroutinefunction(options.get("redact")):
        raise DefinitionError("redact= takes a plain function, not an async one.")
    for name in ("retrieve", "observers", "extensions", "claims"):
        if not isinstance(options.get(name, ()), list | tuple):
            raise DefinitionError(f"{name}= takes a list.")
    for name in ("result_tokens", "recall_tokens", "model_timeout"):
        if not (isinstance(size := options.get(name, 1), int | float) and 0 < size < math.inf):
            raise DefinitionError(f"{name}= takes a positive number, not {size!r}.")
    own = flatten(tools)
    extensions = _extensions(graph, own, options.get("extensions", ()))
    built_in = [tool for extension in extensions for tool in extension.tools]
    if options.get("memory"):
        built_in.append(remember_tool)
    definition = Definition(
        graph=_with_sub_agents(graph, own),
        model=model,
        has_model=not isinstance(model, NoModel),
        tools=flatten([*own.values(), *built_in]),
        instructions=instructions,
        checkpointer=checkpointer,
        output=None if output in (None, str) else Output(output),
        is_named="name" in options,
        done=done,
        deps=deps,
        **{"name": graph.name, **options, "extensions": extensions},  # type: ignore[arg-type]
    )
    if definition.programs:  # making them checks each rule against the tools that it names
        from .calls.programs import check_no_circle

        check_no_circle({name: rules.values() for name, rules in definition.programs.items()})
    if definition.claims:
        from .state.claims import check_claim

        for claim in definition.claims:
            check_claim(definition, claim)
    check_name("An agent's name", definition.name)
    if min(definition.caps["usd"]) < math.inf:
        check_prices(definition)
    return definition


def check_prices(definition: Definition) -> None:
    """Raise unless every model of the agent and of its sub-agents has a known price, which a dollar cap needs."""
    consulted = (getattr(function, "model", None) for function in definition.graph.nodes.values())
    for model in (definition.model, *filter(None, consulted)):
        if unknown := unknown_price(model):
            raise DefinitionError(
                f"The budget caps dollars, but the price of {unknown} is unknown. "
                "Upgrade genai-prices, or cap tokens instead."
            )
    for tool in definition.tools.values():
        if agent := sub_agent_of(tool):
            check_prices(agent)


class _AsksNobody:
    """Holds when the sub-agents wait for events, timers or the user, and for no approval."""

    reason = "sub_agent_waits"

    def __call__(self, state: State) -> bool:
        return not any(each.child and each.child.approvals for each in inside(state).calls.open.values())

    def explain(self, state: State) -> str:
        return " ".join(each.text for each in node_waits_of(inside(state)))

    def __str__(self) -> str:
        return "a sub-agent's flow waits, and asks for no approval"


def _with_sub_agents(graph: CheckedGraph, tools: Mapping[str, Tool]) -> CheckedGraph:
    """An agent waits while a sub-agent's procedure does, so its graph gains an edge for that.

    A graph that goes on from a waiting call, as a gateway's does, has other calls to see to. It says how it stops.
    """
    if not any(agent.procedures for tool in tools.values() if (agent := sub_agent_of(tool))):
        return graph
    pausing = {edge.source for edge in graph.edges if edge.outcome == "waiting" and edge.target not in graph.nodes}
    executing = [name for name, role in graph.roles.items() if role == "execute" and name in pausing]
    return graph.derive(*(Edge(name, "waiting", "waiting", _AsksNobody()) for name in executing))


def _extensions(graph: CheckedGraph, tools: Mapping[str, Tool], given: Sequence[Extension]) -> list[Extension]:
    """Return the extensions that the nodes use, those given, and hand-offs if a tool makes one."""
    if strangers := [each for each in given if not isinstance(each, Extension)]:
        raise DefinitionError(f"extensions= takes instances of Extension, not {strangers[0]!r:.60}.")
    found = [*(each for function in graph.nodes.values() for each in marks_of(function).extensions), *given]
    if any(tool.ends == "handed_off" for tool in tools.values()):
        found.append(HANDOFF)
    if any(type(each).speaker is not Extension.speaker for each in found):
        for source, outcome in graph.optional - {(edge.source, edge.outcome) for edge in graph.edges}:
            raise GraphError(
                f'This agent can hand the conversation over, so {source} can return "{outcome}", but no edge routes '
                f"it.\nAdd one, such as {Edge(source, outcome, 'validate')}."
            )
    return list({id(each): each for each in found}.values())
