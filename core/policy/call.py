"""A call to a tool: its validated arguments, and what its function is told besides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, NoReturn, Protocol, cast

from typing_extensions import TypeVar

from ..data.plain import digest
from ..errors import DefinitionError
from ..principal import Principal

DepsT = TypeVar("DepsT", covariant=True, default=Any)


@dataclass(frozen=True)
class ToolContext(Generic[DepsT]):
    """What a tool, rule or check knows that the model does not.

    `deps` is what the agent's `deps=` returned. Annotate `ToolContext[Database]` to give it a type.
    What a tool puts in `facts` is journaled if the call succeeds, and later tools and rules can read it.
    """

    idempotency_key: str
    principal: Principal
    run_id: str
    deps: DepsT = field(default=cast(Any, None), repr=False)
    facts: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: object, handler: object) -> NoReturn:
        """Refuse to be part of a schema at any depth: a model that filled one in could choose its own principal."""
        raise DefinitionError("a ToolContext must be a tool's first parameter, and never part of an argument")


class Invalid(ValueError):
    """A value does not fit its schema. The message is written for a model to repair it by."""


@dataclass
class Parsed:
    """Validated arguments, defaults included, in three forms."""

    values: dict[str, Any]  # as the function takes them: Decimals, dates, models
    _shown: dict[str, Any] | Callable[[], dict[str, Any]]  # `shown`, or what makes it, since most calls never need it
    canonical: dict[str, Any]  # as plain JSON in which equal values are spelled alike: 10, 10.0, "10.00"
    again: Callable[[], dict[str, Any]] | None = None  # gives `values` anew, if they are sure to come out the same
    _digest: str = field(default="", compare=False, repr=False)

    @property
    def shown(self) -> dict[str, Any]:
        """The arguments as plain JSON that parses again, for people and for the journal."""
        if callable(self._shown):
            self._shown = self._shown()
        return self._shown

    @property
    def digest(self) -> str:
        """A hash of the arguments' values. A permit to run the call holds only for this hash."""
        if not self._digest:
            self._digest = digest(self.canonical)
        return self._digest


@dataclass(frozen=True)
class Call:
    """A validated call, as rules and nodes see it. `arguments` holds the values that the tool will get."""

    id: str
    tool: str
    arguments: Mapping[str, Any]


class Schema(Protocol):
    """The arguments of a tool."""

    @property
    def json(self) -> Mapping[str, Any]:
        """The JSON Schema that the model is shown."""

    def parse(self, text: str) -> Parsed:
        """Validate the JSON text of a call, or raise `Invalid`. Each result is a fresh object."""
