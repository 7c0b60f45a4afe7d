"""Events that are sent as Temporal's own signals: the name is the event's, and the arguments its payload and its id.

A workflow is not told when a signal came, and a worker may come long after. So an activity reads the signals from the
history, and puts each in the run's mailbox under its true time. From there it goes as any command does.
"""

import time

from temporalio import activity
from temporalio.api.history.v1 import WorkflowExecutionSignaledEventAttributes
from temporalio.client import Client

from ...core.commands import Signal
from ...core.errors import DefinitionError, InterlockError, log
from .engine import route_of
from .mailbox import Mailbox
from .workflow import DELIVER


async def post_signals(client: Client, mailbox: Mailbox, run_id: str, posted: int) -> int:
    """Post the signals of this activity's workflow, but for the first `posted`. Gives how many there have been."""
    info, count = activity.info(), 0
    handle = client.get_workflow_handle(str(info.workflow_id), run_id=info.workflow_run_id)
    async for event in handle.fetch_history_events():
        sent = event.workflow_execution_signaled_event_attributes
        if not event.HasField("workflow_execution_signaled_event_attributes") or sent.signal_name == DELIVER:
            continue
        count += 1
        if count <= posted:
            continue
        try:
            signal = await _as_command(client, run_id, sent)
        except InterlockError as error:
            log.warning("The signal %.100r for run %s was refused: %s", sent.signal_name, run_id, error)
            continue
        age = max(time.time() - event.event_time.ToNanoseconds() / 1e9, 0.0)
        letter_id = f"{event.event_id}-{info.workflow_run_id}"
        await mailbox.post_unawaited(signal, route_of(client, info.task_queue), letter_id, age)
    return count


async def _as_command(client: Client, run_id: str, sent: WorkflowExecutionSignaledEventAttributes) -> Signal:
    try:
        arguments = await client.data_converter.decode(sent.input.payloads)
    except Exception as error:  # its text could quote the payload
        raise DefinitionError(f"Its arguments cannot be decoded: {type(error).__name__}.") from None
    if len(arguments) > 2:
        raise DefinitionError(f"It takes a payload and an event id, not {len(arguments)} arguments.")
    payload, event_id, *_ = [*arguments, None, None]
    return Signal(run_id=run_id, event=sent.signal_name, payload=payload, event_id=event_id)
