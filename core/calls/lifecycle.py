"""The life of one call, as a table.

The loop's table says which node runs next. This one says what may happen next to a single call, whichever node or
command asks for it. A call that runs moves left to right:

    proposed -> judged -> (waiting) -> permitted -> sent -> (unknown -> settled) -> finished

- proposed: it has no standing verdict. It is new, was edited, or its last attempt was refused.
- judged: the policy has not denied it. It rests here only behind an identical write that has yet to run.
- waiting: a person has been asked.
- permitted: it may run, with exactly these arguments, until anything else happens in the run.
- sent: its intent is stored, or its sub-agent has begun. From here a write may have happened.
- unknown: an attempt gave no answer.
- settled: the service, a late answer or a person has said what became of it.
- finished: it has its one result.

A plain read changes nothing and stores no intent, so it goes from permitted straight to finished.

The fold of the journal makes most moves, so a journal that breaks the table cannot be written or read. A worker makes
the rest as it judges, and a restart forgets those: the call is then judged again.
"""

from functools import cache
from types import SimpleNamespace
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from ..errors import InterlockError

if TYPE_CHECKING:
    from transitions import Machine

Phase = Literal["proposed", "judged", "waiting", "permitted", "sent", "unknown", "settled", "finished"]
Trigger = Literal[
    "judge",
    "ask",
    "allow",
    "reopen",
    "drop",
    "answer_by_node",
    "read",
    "send",
    "refuse",
    "answer",
    "lose",
    "resend",
    "settle",
    "finish",
]


class Move(NamedTuple):
    trigger: Trigger
    sources: tuple[Phase, ...]
    target: Phase
    when: str


MOVES = (
    Move("judge", ("proposed", "judged", "waiting", "permitted"), "judged", "the policy looks at it"),
    Move("ask", ("judged",), "waiting", "a person must agree"),
    Move("allow", ("judged",), "permitted", "everyone needed has agreed"),
    Move("reopen", ("proposed", "judged", "waiting", "permitted"), "proposed", "it is edited, or its permit lapses"),
    Move("drop", ("proposed", "judged", "waiting", "permitted"), "finished", "invalid, denied, skipped or replayed"),
    Move("answer_by_node", ("proposed",), "finished", "a node answers a built-in call"),
    Move("read", ("permitted",), "finished", "a read ends"),
    Move("send", ("permitted",), "sent", "its intent is stored"),
    Move("refuse", ("sent",), "proposed", "the attempt did nothing"),
    Move("answer", ("sent",), "finished", "the attempt ends"),
    Move("lose", ("sent", "unknown"), "unknown", "an attempt gave no answer, or a resend was refused"),
    Move("resend", ("unknown",), "sent", "it is safe to send again"),
    Move("settle", ("sent", "unknown"), "settled", "the service or a person knows"),
    Move("finish", ("settled",), "finished", "what was learned becomes its result"),
)


class IllegalMove(InterlockError):
    """Something tried to move a call in a way that the table does not have."""


@cache
def _machine() -> "Machine":
    from transitions import Machine  # slow to import

    machine = Machine(model=None, states=list(get_args(Phase)), initial="proposed", auto_transitions=False)
    for move in MOVES:
        machine.add_transition(move.trigger, list(move.sources), move.target)
    return machine


@cache
def after(phase: Phase, trigger: Trigger) -> Phase:
    """Where a move leads. The machine's answer never changes, so it is asked once for each pair."""
    from transitions import MachineError

    token = SimpleNamespace(state=phase)
    try:
        _machine().events[trigger].trigger(token)
    except MachineError:
        raise IllegalMove(f'a call that is {phase} cannot take the move "{trigger}"') from None
    target: Phase = token.state
    return target
