"""A value that the user never gave."""

from dataclasses import dataclass

from ...core.policy.case import Case
from ...core.policy.condition import Condition
from .provenance.given import Given, check_names, chosen, quoted
from .provenance.words import tokens


@dataclass(frozen=True)
class Unrequested(Condition):
    """Holds when `arg` has a value that is neither in the user's words nor in the application's `context=`.

    "Five", "5" and "$5.00" all give 5; none gives 500. Every item of a list must have been given.
    """

    arg: str

    def __post_init__(self) -> None:
        check_names("Unrequested", [self.arg])

    def argument_names(self) -> tuple[str, ...]:
        return (self.arg,)

    def finding(self, case: Case) -> str | None:
        given = [run.view(Given) for run in case.histories]
        for name, value in chosen(case, [self.arg]):
            words = tokens(value)
            if not any(words in each for each in given):
                return f"{name} has {quoted(value)}, which the user never gave"
        return None

    def __str__(self) -> str:
        return f"{self.arg} is not what the user gave"
