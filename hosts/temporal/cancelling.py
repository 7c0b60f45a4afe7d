"""A cancel takes effect through the store, where a worker looks before each write, and so waits in no queue."""

from collections.abc import Sequence

from ...core.agent import Agent
from ...core.commands import Cancel, Fork, Start
from ...core.errors import InterlockError, NotPermitted, RunNotFound
from ...core.principal import STAFF
from ...core.runs.access import may_answer
from ...core.tasks.drivers import adrive
from .mailbox import Mailbox, stored
from .workflow import Delivery


async def waiting_start(agent: Agent, run_id: str, queue: Sequence[Delivery] = ()) -> Start | Fork | None:
    """The first command in the mailbox that would create the run."""
    waiting = await Mailbox(agent.definition, run_id).commands(queue)
    return next((each for each in waiting if isinstance(each, Start | Fork)), None)


async def mark_cancelled(agent: Agent, cancel: Cancel, queue: Sequence[Delivery] = ()) -> None:
    """Check who cancels, and mark the run, even if the command that starts it still waits."""
    # This is read first, because a worker erases the command only after it has stored the run.
    start = await waiting_start(agent, cancel.run_id, queue)
    try:
        await adrive(cancel.prepare(agent.definition))
    except RunNotFound:
        if start is None or await _exists(agent, cancel.run_id):
            await adrive(cancel.prepare(agent.definition))
        elif refusal := await _refusal(agent, cancel, start):
            raise refusal from None
        else:
            await stored(agent.definition.checkpointer.request_cancel, cancel.run_id)


async def _refusal(agent: Agent, cancel: Cancel, start: Start | Fork) -> InterlockError | None:
    """Why this cancel may not stop the run that `start` will create, or None if it may."""
    by, no_run = cancel.by, RunNotFound(f"There is no run {cancel.run_id}.")
    if by is None:
        return None
    try:
        principal = start.by if isinstance(start, Start) else (await agent.aget(start.source)).principal
    except RunNotFound:
        return no_run
    if by.tenant != principal.tenant:
        return no_run
    if any(may_answer(by, principal, scope) for scope in (None, STAFF)):
        return None
    return NotPermitted(f"{by.id} is neither the principal of run {cancel.run_id} nor one who approves for it.")


async def unmark_if_never_started(agent: Agent, run_id: str) -> None:
    """Remove the mark of a run whose start came to nothing, so that it cannot cancel another's run of that id."""
    store = agent.definition.checkpointer
    if start := await waiting_start(agent, run_id):
        cancels = [each for each in await Mailbox(agent.definition, run_id).commands() if isinstance(each, Cancel)]
        if not cancels or None in [await _refusal(agent, each, start) for each in cancels]:
            return
    hold = await stored(store.acquire, run_id)
    try:
        if hold.cancelled and not await _exists(agent, run_id):
            letters = await stored(store.mailbox, run_id)
            await stored(store.delete, hold)  # only this removes a mark, and it takes the letters too
            for letter in letters:
                await stored(store.post, run_id, letter)
    finally:
        await stored(store.release, hold)


async def _exists(agent: Agent, run_id: str) -> bool:
    return bool(await stored(agent.definition.checkpointer.read, run_id))
