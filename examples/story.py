"""What a scenario yields for `interlock demo` to print: sentences, runs, records and checks."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from .. import Agent, Principal, Run


@dataclass(frozen=True)
class Records:
    """Rows to show as a table, such as what a service has stored."""

    title: str
    rows: Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Check:
    """A claim about what happened. The demo fails if it does not hold."""

    claim: str
    holds: bool


Story: TypeAlias = Generator[str | Run | Records | Check, None, None]


def approve_first(agent: Agent, run: Run, by: Principal) -> Run:
    """Grant the first approval that the run waits for. If it waits for none, the story's checks will say so."""
    return agent.approve(run.id, run.approvals[0].id, by) if run.approvals else run
