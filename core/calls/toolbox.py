"""What judging and running a call need of an agent."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..budget import LIMITS
from ..clock import Clock
from ..data.plain import plain, readable
from ..errors import DefinitionError, log, suggestion
from ..journal.events import CallFinished
from ..policy.condition import Condition
from ..policy.tool import Tool
from ..rules.syntax import Node
from ..storage import Checkpointer

if TYPE_CHECKING:
    from ..rules.evaluation import Program

Redact = Callable[[str, Any], Any]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Toolbox:
    """An agent's tools, and the store and the clock that they run under. It has no model and no graph."""

    tools: Mapping[str, Tool]
    checkpointer: Checkpointer
    instructions: str = ""
    clock: Clock = field(default_factory=Clock)
    redact: Redact | None = None  # (tool, result) to what the model may see
    has_model: bool = True  # false if nodes or a caller propose every call
    cache: dict[Any, Any] = field(default_factory=dict, init=False)

    @cached_property
    def caps(self) -> Mapping[str, tuple[float, float]]:
        """For each limit of a budget, the cap on one allowance and the cap on the whole run."""
        return dict.fromkeys(LIMITS, (math.inf, math.inf))

    @cached_property
    def namesakes(self) -> Mapping[str, Sequence[Tool]]:
        """The tools that have conditions, by name. A call counts towards the totals of every one of its name."""
        return {name: [tool] for name, tool in self.tools.items() if tool.conditions}

    @cached_property
    def nameable(self) -> Mapping[str, Tool]:
        """The tools that a rule may name by their name alone."""
        return self.tools

    def named(self, name: str) -> Tool:
        """The tool that a term names by its name alone."""
        if name not in self.nameable:
            raise DefinitionError(
                f"A rule names {name}, which is not one of the agent's tools. {suggestion(name, self.nameable)} "
                "For a tool that the model is not offered, or one of an agent above this, give the tool itself."
            )
        return self.nameable[name]

    def program(self, tool: Tool, rule: Condition) -> "Program":
        """Check one of a tool's rules against the tools that it names, and make it ready to run."""
        from .programs import program_of  # an agent with no such rule never loads it

        return program_of(tool, rule, self.named)

    @cached_property
    def programs(self) -> Mapping[str, Mapping[Node, "Program"]]:
        """For each tool that has formulas, the program of each, in the order in which they are judged."""
        return {
            name: {rule.node: self.program(tool, rule) for rule in tool.formulas}
            for name, tool in self.tools.items()
            if tool.formulas
        }

    @cached_property
    def with_totals(self) -> Mapping[str, Sequence["Program"]]:
        """The rules that keep a `Total`, by their tool's name."""
        found = {name: [each for each in rules.values() if each.sums] for name, rules in self.programs.items()}
        return {name: programs for name, programs in found.items() if programs}

    def names_within(self, scopes: Iterable[str]) -> list[str]:
        """The names of the tools that someone with these scopes may use."""
        held = {None, *scopes}
        return [name for name, tool in self.tools.items() if tool.scope in held]

    def redacted(self, tool: str, value: Any) -> Sequence[Any]:
        """Nothing if the model may see the value as it is, or else what it sees instead."""
        if self.redact is None:
            return ()
        try:
            shown = plain(self.redact(tool, plain(value)))
        except Exception as error:
            log.warning("redact= raised %r, so the result of %s is withheld", error, tool)
            shown = "[The result is withheld.]"
        return () if shown == value else (shown,)

    def redacted_error(self, tool: str, failed: CallFinished) -> CallFinished:
        """An error's message may quote what a result would have held, so `redact=` is given it as text."""
        if not (hidden := self.redacted(tool, failed.value["message"])):
            return failed
        message = hidden[0] if isinstance(hidden[0], str) else readable(hidden[0])
        return replace(failed, redacted=({**failed.value, "message": message},))
