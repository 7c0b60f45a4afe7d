"""The commands that a person can give, each as the body of a request. None of them says who gives it."""

import asyncio
import time
from decimal import Decimal
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.concurrency import run_in_threadpool

from ...core.agent import Agent
from ...core.errors import CommandRefused, DefinitionError, HoldLost, RunBusy
from ...core.principal import Principal
from ...core.run import Run
from ...core.tool import Invalid
from ...tools.arguments import Written, read, refusal
from .desk import Desk
from .waits import waits_of

_BUSY_WAIT_SECONDS = 3.0
_running: set[object] = set()  # an event loop keeps only weak references to its tasks


class Answer(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    run_id: str

    @classmethod
    def parse(cls, body: bytes) -> Self:
        try:
            return cls.model_validate(_exact(read(body.decode("utf-8-sig"))))
        except ValidationError as error:
            raise DefinitionError(str(refusal((each["loc"], each["msg"]) for each in error.errors()))) from None
        except (Invalid, UnicodeDecodeError) as error:
            raise DefinitionError(f"The request cannot be read. {error}") from None

    def check(self, run: Run) -> None:
        """Refuse it if it answers something that the run has left behind."""

    async def give(self, agent: Agent, who: Principal) -> Run:
        raise NotImplementedError


class _Approve(Answer):
    id: str
    arguments: dict[str, Any] | None = None

    async def give(self, agent: Agent, who: Principal) -> Run:
        return await agent.aapprove(self.run_id, self.id, who, arguments=self.arguments)


class _Deny(Answer):
    id: str
    reason: str | None = None

    async def give(self, agent: Agent, who: Principal) -> Run:
        return await agent.adeny(self.run_id, self.id, who, self.reason or None)


class _Reconcile(Answer):
    id: str
    happened: bool
    result: Any = None

    async def give(self, agent: Agent, who: Principal) -> Run:
        result = None if self.result == "" else self.result
        return await agent.areconcile(self.run_id, self.id, self.happened, who, result)


class _ToAStop(Answer):
    id: str

    def check(self, run: Run) -> None:
        if self.id not in (each.id for each in waits_of(run)):
            raise CommandRefused(f"Run {run.id} no longer waits for this answer: someone has dealt with it.")

    @property
    def message_id(self) -> str:
        """Of two people who pass the check at the same moment, only the first is heard."""
        return f"inbox-{self.id}"


class _Reply(_ToAStop):
    text: str

    async def give(self, agent: Agent, who: Principal) -> Run:
        return await agent.areply(self.run_id, self.text, self.message_id, who)


class _HandBack(_ToAStop):
    note: str

    async def give(self, agent: Agent, who: Principal) -> Run:
        return await agent.ahand_back(self.run_id, self.note, who, self.message_id)


class _Close(_ToAStop):
    note: str = ""

    async def give(self, agent: Agent, who: Principal) -> Run:
        return await agent.aclose(self.run_id, who, self.note)


class _Resume(Answer):
    async def give(self, agent: Agent, who: Principal) -> Run:
        return await agent.aresume(self.run_id, who)


class _Cancel(Answer):
    async def give(self, agent: Agent, who: Principal) -> Run:
        return await agent.acancel(self.run_id, who)


ANSWERS: dict[str, type[Answer]] = {
    "approve": _Approve,
    "deny": _Deny,
    "reconcile": _Reconcile,
    "reply": _Reply,
    "hand-back": _HandBack,
    "close": _Close,
    "resume": _Resume,
    "cancel": _Cancel,
}


async def deliver(desk: Desk, who: Principal, answer: Answer) -> Run:
    """In a task of its own, since a server may cancel a request whose client has left, in the middle of a write."""
    _running.add(task := asyncio.create_task(_deliver(desk, who, answer)))
    task.add_done_callback(_running.discard)
    return await asyncio.shield(task)


async def _deliver(desk: Desk, who: Principal, answer: Answer) -> Run:
    # Waiting a little for a busy run lets the second of two people learn what the first decided.
    until = time.monotonic() + _BUSY_WAIT_SECONDS
    while True:
        answer.check(await run_in_threadpool(desk.run, who, answer.run_id))
        try:
            return await answer.give(desk.agent, who)
        except HoldLost:
            raise
        except RunBusy:
            if time.monotonic() > until:
                raise RunBusy("The agent is working on this run, so your answer was not taken. Try again.") from None
        await asyncio.sleep(0.1)


def _exact(given: Any) -> Any:
    """A number that a float would round goes on as its digits: a Decimal takes those, and a float refuses them."""
    if isinstance(given, Written):
        return float(given) if Decimal(repr(float(given))) == Decimal(given.text) else given.text
    if isinstance(given, dict):
        return {name: _exact(item) for name, item in given.items()}
    return [_exact(item) for item in given] if isinstance(given, list) else given
