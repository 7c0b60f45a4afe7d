"""A condition that the application writes as a function."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ...core.errors import DefinitionError
from ...core.fingerprint.reading import Fingerprint
from ...core.journal.events import RuleJudged
from ...core.policy.call import Call, ToolContext
from ...core.policy.case import Case
from ...core.policy.condition import Condition
from ...core.tasks.requests import Task


@dataclass(frozen=True)
class Rule(Condition):
    """A condition that holds when the application's function returns true. Make one with `@rule`."""

    sentence: str
    function: Callable[[ToolContext, Call], Any]

    def __post_init__(self) -> None:
        self._code  # noqa: B018  (the fingerprint takes the values that the code is bound to now)

    def __call__(self, ctx: ToolContext, call: Call) -> Any:
        """Call the bare function, as a unit test would."""
        return self.function(ctx, call)

    def finding(self, case: Case) -> Task[str | None]:
        held = bool((yield from case.consult(self.function)))
        yield RuleJudged(case.call.id, self.sentence, held)
        return self.sentence if held else None

    @cached_property
    def _code(self) -> Fingerprint:
        return Fingerprint(self.function if type(self) is Rule else self)

    def __str__(self) -> str:
        return self.sentence


def rule(sentence: str) -> Callable[[Callable[[ToolContext, Call], Any]], Rule]:
    """Make a condition of a function of `(ctx, call)`, sync or async. If it raises, the call is denied.

    The sentence says when it holds, such as "the order belongs to someone else". People and the model read it.
    """
    if not (isinstance(sentence, str) and sentence.strip()):
        raise DefinitionError('A rule needs a sentence, such as @rule("the order belongs to someone else").')

    def decorate(function: Callable[[ToolContext, Call], Any]) -> Rule:
        try:
            inspect.signature(function).bind(None, None)
        except TypeError:
            raise DefinitionError(f'The rule "{sentence}" must be a function of (ctx, call).') from None
        if inspect.isgeneratorfunction(function):
            raise DefinitionError(f'The rule "{sentence}" must return true or false, not yield.')
        return Rule(sentence, function)

    return decorate
