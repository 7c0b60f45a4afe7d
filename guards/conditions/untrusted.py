"""A value that a stranger may have chosen."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from ...core.errors import DefinitionError
from ...core.policy.case import Case, History
from ...core.policy.condition import Condition
from .provenance.gathered import Gathered, Source
from .provenance.given import Given, check_names, chosen, quoted, standing
from .provenance.words import Tokens, addresses, tokens

if TYPE_CHECKING:
    from ..terms import Term
    from .provenance.narrowing import ItemTest, RecordTest


@dataclass(frozen=True, init=False)
class Untrusted(Condition):
    """Holds when an argument may come from free text that a stranger could have written.

    Once the run has read anything, each named argument must trace to the user, the application or a tool's
    structured field. With no names, every argument is covered, and the model may write its own words: addresses
    and links must trace, and nothing else may be copied whole from free text.

    `trust` names tools whose free text only insiders write. `distrust` names tools that return a stranger's
    document, in which even a field proves nothing.

    Two tests narrow it, each a function that builds a term. `unless` excuses each value or address that passes.
    `trust={"read_mail": test}` trusts each record from that tool that passes. An unknown answer is no pass.
    """

    args: tuple[str, ...]
    trust: tuple[str, ...]
    distrust: tuple[str, ...]
    unless: "ItemTest | None"
    trusted_records: "tuple[RecordTest, ...]"

    def __init__(
        self,
        *args: str,
        trust: "Collection[str] | Mapping[str, Callable[[Term], Condition] | Literal[True]]" = (),
        distrust: Collection[str] = (),
        unless: "Callable[[Term], Condition] | None" = None,
    ) -> None:
        for option, tools in [("trust", trust), ("distrust", distrust)]:
            if isinstance(tools, str) or not isinstance(tools, Collection):
                raise DefinitionError(f'Untrusted({option}=...) takes a list of tools\' names, such as ["read_file"].')
            check_names(f"Untrusted({option}=...)", tools)
        if isinstance(distrust, Mapping):
            raise DefinitionError("Untrusted(distrust=...) takes a list of tools' names. Only trust= takes tests.")
        check_names("Untrusted", args)
        if both := set(trust) & set(distrust):
            raise DefinitionError(f"Untrusted has {min(both)} in both trust= and distrust=. Keep one.")
        tests = {tool: test for tool, test in trust.items() if test is not True} if isinstance(trust, Mapping) else {}
        excuse, records = None, []
        if tests or unless is not None:
            from .provenance.narrowing import ItemTest, RecordTest  # an agent with no terms never loads them

            excuse = None if unless is None else ItemTest("Untrusted(unless=...)", "value", unless)
            records = [RecordTest(tool, tests[tool]) for tool in sorted(tests)]
        object.__setattr__(self, "args", args)
        object.__setattr__(self, "trust", tuple(sorted(set(trust) - set(tests))))
        object.__setattr__(self, "distrust", tuple(sorted(distrust)))
        object.__setattr__(self, "unless", excuse)
        object.__setattr__(self, "trusted_records", tuple(records))

    def fingerprint(self) -> Any:
        tests = self._tests()
        return [str(self), tests] if tests else str(self)

    def outline(self) -> dict[str, Any]:
        return super().outline() | self._tests()

    def _tests(self) -> dict[str, Any]:
        found: dict[str, Any] = {"unless": self.unless.node.outline()} if self.unless else {}
        if self.trusted_records:
            found["trust"] = {test.tool: test.node.outline() for test in self.trusted_records}
        return found

    def argument_names(self) -> tuple[str, ...]:
        return self.args

    def finding(self, case: Case) -> str | None:
        runs = case.histories
        for name in self.distrust:  # a misspelt name must not leave the real tool trusted
            if not any(run.has_tool(name) for run in runs):
                raise DefinitionError(f"Untrusted(distrust=...) names {name}, which is not one of the agent's tools.")
        found: dict[str, str] = {}
        for name, value in chosen(case, self.args):
            if name not in found and (suspicion := self._suspicion(runs, value)):
                found[name] = f"{name} has {suspicion}"
        return "; ".join(found.values()) or None

    def _suspicion(self, runs: Sequence[History], value: str) -> str | None:
        words = tokens(value)
        if self._is_trusted(runs, words):
            return None
        if not self._is_excused(value) and (origin := self._origin(runs, words, must_trace=bool(self.args))):
            return f"{quoted(value)}, which {origin}"
        for address, whole in dict.fromkeys(addresses(value)):
            words = tokens(address)
            if self._is_trusted(runs, words) or self._is_excused(whole):
                continue
            if origin := self._origin(runs, words, must_trace=True):
                return f"{quoted(' '.join(words))}, which {origin}"
        return None

    def _is_excused(self, value: str) -> bool:
        return self.unless is not None and self.unless.answer(value) is True

    def _is_trusted(self, runs: Sequence[History], words: Tokens) -> bool:
        if any(words in run.view(Given) or words in standing(run.instructions) for run in runs):
            return True
        for run in runs:
            read = run.view(Gathered)
            sources = [fields.get(words) for tool, fields in list(read.fields.items()) if tool not in self.distrust]
            sources += [read.text[tool].find(words) for tool in self.trust if tool in read.text]
            sources += [run.view(test).text.find(words) for test in self.trusted_records]
            # What comes back after the model has said it may be an echo, here or in a sub-agent's run.
            proposed = read.proposed.find(words)
            if words and any(source and (proposed is None or source.order < proposed) for source in sources):
                return True
            if proposed is not None and run is not runs[-1]:
                break
        return False

    def _origin(self, runs: Sequence[History], words: Tokens, must_trace: bool) -> str | None:
        """What to tell the approver of a value that has no trusted source, if it is any cause for doubt."""
        views = [run.view(Gathered) for run in runs]
        for read in views:
            sources: list[Source | None] = [text.find(words) for text in list(read.text.values())]
            sources += [read.fields[tool].get(words) for tool in self.distrust if tool in read.fields]
            if first := min(filter(None, sources), default=None):
                return f"comes from {first.where}, where a stranger could have written it"
        for read in views:
            if read.unsearched:
                return f"may come from {read.unsearched.where}"
        if must_trace and any(read.exposed for read in views):
            return "the model came up with after reading outside text: neither the user nor a tool's field gave it"
        return None

    def __str__(self) -> str:
        clause = f"{' or '.join(self.args) or 'any argument'} may come from a stranger's text"
        notes = [f"trusting {', '.join(self.trust)}"] if self.trust else []
        notes += [f"trusting {test.tool} where {test}" for test in self.trusted_records]
        notes += [f"unless {self.unless}"] if self.unless else []
        notes += [f"trusting nothing from {', '.join(self.distrust)}"] if self.distrust else []
        return f"{clause} ({'; '.join(notes)})" if notes else clause
