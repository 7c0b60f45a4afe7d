"""A tool as the runtime knows it, and a validated call to one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Literal, Protocol, TypeAlias, runtime_checkable

from typing_extensions import ParamSpec, TypeVar

from ..data.plain import digest
from ..errors import DefinitionError
from ..fingerprint.reading import Fingerprint
from .call import Schema
from .condition import Ask, Condition, Formula

Effect: TypeAlias = Literal["read", "write"]
"""Whether a tool only reads, or changes something outside. A read may be repeated freely, and a write may not."""
P = ParamSpec("P", default=...)
R = TypeVar("R", covariant=True, default=Any)


@dataclass(frozen=True)
class Retry:
    """Up to `attempts` tries in all, with jittered waits that double from `wait` to `max_wait` seconds."""

    attempts: int = 3
    wait: float = 0.2
    max_wait: float = 10.0

    def __post_init__(self) -> None:
        if self.attempts < 1 or not 0 <= self.wait <= self.max_wait:
            raise DefinitionError(f"{self} needs attempts >= 1 and 0 <= wait <= max_wait.")


@dataclass(frozen=True, eq=False)
class ToolSpec:
    """A tool as the model sees it. The name may hold characters that a provider refuses."""

    name: str
    description: str
    parameters: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Tool(Generic[P, R]):
    """A function that a model may propose to call, with its policy. Make one with `@tool`.

    `function`, `status` and `preview` may be sync or async. Each takes the call's arguments as keywords,
    after a `ToolContext` if its first parameter asks for one. `P` and `R` are the parameters and the return type
    of `function`, and a bare `Tool` stands for any tool.
    """

    name: str
    description: str
    effect: Effect
    schema: Schema
    function: Callable[P, R]
    check_result: Callable[[Any], Any] | None = None  # for a read: returns the value, or raises `Invalid`
    owner: str | None = None
    scope: str | None = None
    timeout: float | None = 30.0
    retry: Retry = Retry()
    asks: tuple[Ask, ...] = ()  # every entry that applies must be met
    deny: Condition | None = None
    requires: tuple[Condition, ...] = ()  # each must hold, in this order
    result_schema: Callable[[], Mapping[str, Any]] | None = None  # makes the JSON Schema of its result
    key: tuple[str, ...] = ()
    status: Callable[..., Any] | None = None
    settles_within: float | None = None
    idempotent: bool = False
    repeatable: bool = False
    ends: Literal["escalated", "handed_off"] | None = None
    preview: Callable[..., Any] | None = None
    polling: bool = False  # the same answer many times over is expected, and is not a loop
    revision: Callable[[], str] | None = None  # for a remote tool: fetches a digest of what it now is
    instant: bool = False  # it is sync and never waits, so it runs on the caller's thread, with no timeout
    built_in: bool = False  # `function` takes the state first, may yield requests, and is the runtime's own

    def __post_init__(self) -> None:
        if (
            self.effect == "write" or self.asks or self.deny is not None or self.requires
        ):  # no other tool waits for an approval
            self._codes  # noqa: B018  (the fingerprint takes the values that the code is bound to now)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the bare function, as a unit test would. No policy applies."""
        return self.function(*args, **kwargs)

    @cached_property
    def spec(self) -> ToolSpec:
        """What the model is shown: the name, the description and the schema of the arguments."""
        return ToolSpec(self.name, self.description, self.schema.json)

    @property
    def parameters(self) -> Mapping[str, Any]:
        """The JSON Schema of the arguments."""
        return self.schema.json

    @cached_property
    def returns(self) -> Mapping[str, Any]:
        """The JSON Schema of its result, which is empty if it declares none."""
        return self.result_schema() if self.result_schema else {}

    @property
    def why_not_a_look_up(self) -> str | None:
        """Why a rule cannot use this tool in a `Lookup`, or None if it can."""
        if self.effect == "write":
            return "is a write"
        return "does more than read" if self.built_in or self.ends else None

    @cached_property
    def rules(self) -> tuple[Condition, ...]:
        """Everything under `require=`, `deny=` and `ask=`, in the order in which it is judged."""
        given = [*self.requires, self.deny, *(ask.when for ask in self.asks)]
        return tuple(each for each in given if each is not None)

    @cached_property
    def formulas(self) -> tuple[Formula, ...]:
        """Those of the tool's rules that are built from terms."""
        return tuple(each for each in self.rules if isinstance(each, Formula))

    @cached_property
    def conditions(self) -> tuple[Condition, ...]:
        """Every condition of the tool's policy that is code, on its own or inside a rule."""
        return tuple(part for rule in self.rules for part in rule.parts())

    @cached_property
    def _codes(self) -> tuple[Fingerprint, ...]:
        """The fingerprint of the tool's own code, and then that of each condition."""
        names = self.schema.json.get("properties", ())
        own = Fingerprint(self.function, self.status, self.preview, keywords=names)
        return own, *(condition._code for condition in self.conditions)

    @cached_property
    def outline(self) -> dict[str, Any]:
        """The tool's policy as plain JSON, for `strictness.compare_tools`. Its body and description are left out."""
        return {
            "effect": self.effect,
            "scope": self.scope,
            "key": sorted(self.key),
            "repeatable": self.repeatable,
            "idempotent": self.idempotent,
            "asks": [ask.outline() for ask in self.asks],
            "deny": None if self.deny is None else self.deny.outline(),
            **({"require": [each.outline() for each in self.requires]} if self.requires else {}),
        }

    @cached_property
    def fingerprint(self) -> str:
        """A hash that changes with the tool's definition, its code or its policy. An approval is bound to it."""
        return digest(
            [self.name, self.description, self.schema.json, self.owner, self.ends, self.settles_within],
            [self.outline, [ask.lasts for ask in self.asks], self._codes[0].digest],
        )


@runtime_checkable
class Toolset(Protocol):
    """A source of several tools, such as an MCP server. It is asked for them when an agent is compiled."""

    def load_tools(self) -> Sequence[Tool]:
        """Give the tools that this set offers."""


def flatten(tools: Iterable[Tool | Toolset]) -> dict[str, Tool]:
    """Return the tools by name, with those of each toolset loaded. Two tools with one name are an error."""
    named: dict[str, Tool] = {}
    for item in tools:
        if not isinstance(item, Tool | Toolset):
            name = getattr(item, "__name__", type(item).__name__)
            raise DefinitionError(f'{name} is not a tool. Decorate it with @tool(effect="read" or "write").')
        for each in [item] if isinstance(item, Tool) else item.load_tools():
            if named.setdefault(each.name, each) is not each:
                raise DefinitionError(f"Two tools are named {each.name}. Give one of them another name=.")
            for code in vars(each).get("_codes", ()):
                code.complete()
    return named
