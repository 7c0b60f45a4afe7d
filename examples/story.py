"""What a scenario yields for `interlock demo` to print: sentences, runs, records and checks."""

import subprocess
import sys
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from .. import Agent, Principal, Run
from .services import Service

DAY = 24 * 3600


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


def kill_worker_after(service: Service, endpoint: str, module: str, *arguments: str) -> subprocess.Popen[bytes]:
    """Run a module with the service's URL and these arguments. Kill it after the endpoint acts, before it answers."""
    service.lose_next_reply(endpoint, meanwhile=lambda: worker.kill())
    worker = subprocess.Popen([sys.executable, "-P", "-m", module, service.connect().url, *arguments])
    worker.wait()
    return worker
