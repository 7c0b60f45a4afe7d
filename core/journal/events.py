"""Everything that can happen in a run. Each field is stored under its own name."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

from ..data.value_class import value_class
from ..errors import DefinitionError


class Event:
    """Something that happened in a run.

    An extension declares its own as a frozen dataclass with a dotted name, under which it is stored:
    `class Rated(Event, name="survey.rated")`. Its fields may hold whatever a fact can.
    """

    kinds: ClassVar[dict[str, type["Event"]]] = {}  # every event, by its stored name
    stored_as: ClassVar[str]
    open_to_nodes: ClassVar[bool] = False  # whether a node that enforces no policy may journal it
    typed_fields: ClassVar[tuple[str, ...]] = ()  # those that hold an application's values, which keep their types

    def __init_subclass__(cls, name: str = "") -> None:
        if cls.__module__ == __name__:
            name = re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()
        elif "." not in name or "type" in vars(cls).get("__annotations__", ()):
            raise DefinitionError(
                f"An event needs a dotted name, and no field called type. Write: class {cls.__name__}"
                '(Event, name="feature.happened").'
            )
        else:
            cls.open_to_nodes = True
        cls.stored_as, Event.kinds[name] = name, cls


@value_class
class ForeignEvent(Event):
    """An event of an extension that this process has not imported. It is kept as it was stored."""

    name: str
    fields: Mapping[str, Any]


@value_class
class RunStarted(Event):
    agent: str
    principal: str
    scopes: Sequence[str]
    nonce: str  # keeps idempotency keys and approval ids unique, even if a run id is used again
    family: str
    at: float
    tenant: str | None = None
    context: str | None = None
    parent: str | None = None
    depth: int = 0
    facts: Mapping[str, Any] | None = None  # what a sub-agent's parent had verified
    format: int = 1  # of the journal with which its family began
    typed_fields = ("facts",)


@value_class
class ScopesChanged(Event):
    """From here on the run acts with these scopes, which are among those that it began with."""

    scopes: Sequence[str]


@value_class
class CancelRequested(Event):
    by: str | None = None


@value_class
class Forked(Event):
    """The events before this one were copied from another run."""

    source: str
    nonce: str
    at: float
    was_cancelled: bool = False  # of the source


@value_class
class Defined(Event):
    """From here on the run follows this stored definition: a graph, rules and tools."""

    definition: str
    prefix: str  # a digest of the rules and tools alone
    window: int
    result_tokens: int


@value_class
class UserSpoke(Event):
    text: str
    id: str | None = None
    attachments: Sequence[Mapping[str, str]] = ()
    at: float | None = None  # when it came, if the run has deadlines to compare that with


@value_class
class HistoryImported(Event):
    """The conversation began in another program. The model reads it, and it has no authority.

    Each turn has a `role` (user, assistant, system, tool or provider) and `text`, and may have `attachments`.
    A tool's turn also has `tool` and `arguments`, as JSON text, and may have `is_error`.
    """

    turns: Sequence[Mapping[str, Any]]


@value_class
class Said(Event):
    """A node has words for the user, which are not the model's."""

    text: str
    open_to_nodes = True


@value_class
class Signalled(Event):
    """The application sent an event, or one of the staff decided the wait `wait`. It is kept until a node takes it."""

    id: str
    name: str
    payload: Any  # as validated
    content: str  # a digest of its name and its payload as sent
    at: float
    by: str | None = None
    wait: str | None = None


@value_class
class SignalTaken(Event):
    """A node used a kept event. From here on, `Result` reads its payload under its name."""

    id: str
    open_to_nodes = True


@value_class
class Woken(Event):
    """Something from outside, such as an event or a timer, starts a new allowance, as a person's words do."""

    open_to_nodes = True


@value_class
class HandedBack(Event):
    """A person returned a stopped run to the agent."""

    by: str
    note: str
    id: str | None = None


@value_class
class Closed(Event):
    """A person dealt with a stopped run themselves."""

    by: str
    note: str = ""


@value_class
class Noted(Event):
    """The runtime told the model something. `repair` counts it among the bounded attempts of that kind."""

    text: str
    repair: Literal["reply", "proof"] | None = None
    id: str | None = None
    open_to_nodes = True


@value_class
class Recalled(Event):
    """Retrieved text entered the context, with no authority."""

    text: str
    is_a_copy: bool = False  # of a result or an event, whose values are traced to that
    open_to_nodes = True


@value_class
class TurnShaped(Event):
    """From here on, the extensions hide these tools from the model and give it these instructions."""

    hidden: Sequence[str] = ()
    instructions: str = ""
    open_to_nodes = True


@value_class
class Compacted(Event):
    """The context was reduced to about this many tokens. The journal loses nothing."""

    tokens: int
    open_to_nodes = True


@value_class
class AttachmentsDropped(Event):
    """The provider answered only once these attachments were left out, so the conversation goes on without them."""

    ids: Sequence[str]
    reason: str
    open_to_nodes = True


@value_class
class ThinkingDropped(Event):
    """The provider refused the thinking of earlier replies, so the conversation goes on without it."""

    open_to_nodes = True


@value_class
class ModelReplied(Event):
    text: str = ""
    calls: Sequence[Sequence[str]] = ()  # each is an id, a tool and its arguments as JSON text
    stop: str = "finished"
    tokens: Sequence[int] = (0, 0, 0, 0)  # input, output, and of the input: read from and written to cache
    usd: float = 0.0
    native: Mapping[str, Any] | None = None
    detail: str = ""


@value_class
class Consulted(Event):
    """A model answered a node's question, outside the conversation."""

    key: str
    text: str
    tokens: Sequence[int]
    usd: float = 0.0
    node: str = ""  # set if the model is the node's own, and not the agent's
    open_to_nodes = True


@value_class
class Billed(Event):
    """A provider billed a reply that the run does not use, or ran tools itself. It counts as spend, not as a turn."""

    tokens: Sequence[int]
    usd: float = 0.0
    calls: int = 0
    open_to_nodes = True


@value_class
class CallPlanned(Event):
    """A node proposed a call, outside the conversation. It is judged like any other.

    A step of a procedure never takes an earlier write's receipt. If the requester is asked to confirm one and writes
    something else, that declines it, since no model would read the message first.
    """

    call: str
    tool: str
    arguments: str
    is_step: bool = False
    open_to_nodes = True


@value_class
class CallsHeld(Event):
    """These calls wait their turn. They are neither judged nor run until a node releases them."""

    calls: Sequence[str]
    open_to_nodes = True


@value_class
class CallsReleased(Event):
    calls: Sequence[str]
    open_to_nodes = True


@value_class
class Handled(Event):
    """A node has dealt with these writes, which did not go through, so the run's ending need not tell of them."""

    calls: Sequence[str]
    open_to_nodes = True


@value_class
class WritesReported(Event):
    """Whoever proposed the finished writes is told of each one directly, so the run's ending need not tell of any."""

    open_to_nodes = True


@value_class
class Forgotten(Event):
    """`Result` and `Called` take these calls and events for failed ones from here on."""

    calls: Sequence[str]
    open_to_nodes = True


@value_class
class CallDeferred(Event):
    """A node, and not `execute`, will give this call of a built-in tool its result."""

    call: str


@value_class
class Drafted(Event):
    """The best answer so far. It is the run's output if the run stops without a better one."""

    text: str
    open_to_nodes = True


@value_class
class CallRewritten(Event):
    """A call's arguments were replaced: `by` a reviewer, or to repair their form or fix generated defaults in place."""

    call: str
    arguments: str
    by: str | None = None
    scope: str | None = None  # of the approval that the reviewer was answering
    digest: str | None = None  # of the call as the reviewer left it
    at: float | None = None
    scopes: Sequence[str] = ()  # those that the reviewer held
    is_repair: bool = False  # the model wrote them in the wrong form, and these are their one reading


@value_class
class LookedUp(Event):
    """The runtime made a read to judge a call by. Neither the model nor the customer is shown it."""

    call: str
    tool: str
    arguments: str
    value: Any = None
    error: str | None = None  # the code of its failure
    is_outage: bool = False  # that failure may pass


@value_class
class RuleJudged(Event):
    call: str
    rule: str
    held: bool


@value_class
class CallAllowed(Event):
    """The call may run now, with exactly these arguments."""

    call: str
    digest: str


@value_class
class ApprovalRequested(Event):
    id: str
    call: str
    tool: str
    arguments: Mapping[str, Any]
    digest: str  # of the run, the call, its arguments, and the tool's definition and policy
    scope: str | None  # None: the requester
    reasons: Sequence[str]
    at: float
    expires: float
    preview: Any = None
    revision: str | None = None
    earlier: Sequence[Mapping[str, Any]] = ()  # references to the writes that it would repeat
    checks: Sequence[Mapping[str, Any]] = ()  # each rule, whether it holds, and the values behind it
    people: int = 1  # how many must grant it
    escalate_to: str | None = None  # the scope that it goes to, if it is still open at `escalate_at`
    escalate_at: float | None = None


@value_class
class ApprovalEscalated(Event):
    """Nobody answered in time, so the approval has gone to another scope, and its expiry period starts again."""

    id: str
    at: float


@value_class
class ApprovalAnswered(Event):
    id: str
    granted: bool
    by: str
    at: float
    reason: str | None = None
    scopes: Sequence[str] = ()  # those that they held


@value_class
class ApprovalVoided(Event):
    id: str
    why: str


@value_class
class WriteHeld(Event):
    """An emergency stop kept a write from being sent. `call` is a call's id, or the key of a node's own write."""

    call: str
    tool: str
    open_to_nodes = True


@value_class
class WriteFreed(Event):
    """A write's hold has been lifted, though the write must now wait for something else."""

    call: str
    open_to_nodes = True


@value_class
class CallStarted(Event):
    """The intent: from here until an attempt's outcome is journaled, the write may have happened."""

    call: str
    at: float
    digest: str  # of the arguments, and of what the tool declared about resending
    ledgers: Sequence[str] = ()
    effect: str = "write"  # a read has an intent only if it counts towards a total


@value_class
class AttemptRefused(Event):
    """The latest attempt did nothing. It says nothing of earlier attempts."""

    call: str
    message: str


@value_class
class AttemptLost(Event):
    """Why the outcome of a write is unknown."""

    call: str
    why: str
    at: float
    running: bool = False  # the function had not returned, so it may yet send


Outcome = Literal["ok", "replayed", "error", "invalid", "denied", "skipped"]


@value_class
class CallFinished(Event):
    """The one result of a call. Unless it is ok or replayed, `value` is a typed error."""

    call: str
    outcome: Outcome
    value: Any = None
    redacted: Sequence[Any] = ()  # one item, if the model is shown that in place of the value
    facts: Mapping[str, Any] | None = None
    retries: int = 0
    settled_by: str | None = None  # "status", or the person who reconciled it
    attachments: Sequence[Mapping[str, str]] = ()  # those that `value` refers to: an id, and the first time its fields
    typed_fields = ("facts",)


@value_class
class ChildReported(Event):
    """Where a sub-agent's run stands, and all that it has spent so far."""

    call: str
    run: str
    status: str
    usage: Mapping[str, float]
    approvals: Sequence[Mapping[str, Any]] = ()
    unsettled: Sequence[Mapping[str, Any]] = ()
    exhausted: str | None = None  # the limit of the parent's that it ran into
    wrote: bool = False  # it proposed a write, so its result counts as one
    hears_user: bool = False  # it is given the user's messages, and answers them itself
    writes: Sequence[str] = ()  # its latest, each in a line
    outcomes: Sequence[Mapping[str, Any]] = ()  # how the writes of this task ended
    waits: Sequence[Mapping[str, Any]] = ()  # those that its nodes have opened
    reason: str = ""
    length: int = 0  # how many events its run has
    half_done: bool = False
    output: str | None = None  # what its procedure has to tell the user, while it waits


@value_class
class WaitOpened(Event):
    """A node waits. `OpenWait` describes the fields."""

    id: str
    name: str
    text: str
    scope: str | None = None
    deadline: float | None = None
    commands: Sequence[str] = ("answer",)
    needs_person: bool = True
    form: Mapping[str, Any] | None = None
    open_to_nodes = True


@value_class
class WaitAnswered(Event):
    """Someone answered a node's wait with a value."""

    id: str
    by: str
    value: Any = None


@value_class
class WaitLapsed(Event):
    """A node's wait is over with no answer: its deadline passed, or the run went on without one."""

    id: str
    open_to_nodes = True


@value_class
class EffectStarted(Event):
    """The intent of a node's own write."""

    key: str
    name: str
    at: float
    open_to_nodes = True


@value_class
class EffectFinished(Event):
    """The result of a node's own I/O."""

    key: str
    value: Any = None
    happened: bool = True
    settled_by: str | None = None
    typed_fields = ("value",)
    open_to_nodes = True


@value_class
class Recorded(Event):
    """A node kept a value, which is then `state.values[name]`."""

    name: str
    value: Any
    typed_fields = ("value",)
    open_to_nodes = True


@value_class
class Moved(Event):
    """The edges taken since the last entry, each an outcome and a target, and the time at this one."""

    path: Sequence[Sequence[str]]
    at: float
    seconds: float


@value_class
class Returned(Event):
    """What a node returned, kept only if a guard then raised, so that resuming does not repeat the step."""

    node: str
    hops: int
    outcome: str
    explanation: Mapping[str, Any]


@value_class
class Stopped(Event):
    status: str
    reason: str
    detail: str
    node: str  # where it stopped, and where a pause goes on
    output: str | None = None
    resumable: bool = False
    half_done: bool = False  # a write failed after another went through, or a procedure was cut short: staff must look
    can_hand_back: bool = True


@value_class
class Resumed(Event):
    node: str
    after_crash: bool = False
    progress: int = 0  # after a crash: the turns and calls of the sub-agents that were at work


def failure(
    call: str,
    outcome: Outcome,
    code: str,
    message: str,
    *,
    retryable: bool = False,
    retry_after: float | None = None,
    retries: int = 0,
    settled_by: str | None = None,
) -> CallFinished:
    """The result of a call that did not succeed, as the model will read it."""
    kind = "retryable" if retryable else "terminal"
    error = {"error": kind, "code": code, "message": message, "retry_after": retry_after}
    return CallFinished(call, outcome, error, retries=retries, settled_by=settled_by)
