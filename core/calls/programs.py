"""Checking an agent's rules against its tools."""

from collections.abc import Callable, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

from ..errors import DefinitionError
from ..policy.condition import Condition
from ..policy.tool import Tool
from ..rules.evaluation import Program
from ..rules.shapes import Checker


def program_of(tool: Tool, rule: Condition, find: Callable[[str], Tool]) -> Program:
    try:
        return Program(rule.node, Checker(tool.parameters, find))
    except DefinitionError as error:
        raise DefinitionError(f"Tool {tool.name}: {error}") from None


def check_no_circle(programs: Mapping[str, Iterable[Program]]) -> None:
    """A read may look itself up, to see whose record it would give. Two reads may not look each other up."""
    needs = {name: {it.name for each in its for it in each.looks_up} - {name} for name, its in programs.items()}
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        raise DefinitionError(
            f"These tools look each other up in a circle: {' -> '.join(reversed(error.args[1]))}. A look-up skips "
            "its read's own rules, so none of them would guard another. Look up a read that is outside the circle."
        ) from None
