"""What a flow journals, and the fold that says from it where a run stands."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ..core.calls.record import signal_as_call
from ..core.data.value_class import value_class
from ..core.graph.state import State
from ..core.journal import events as e
from ..core.state.run_state import inside

_WRITES_TOLD = 20


@value_class
class Entered(e.Event, name="flow.entered"):
    """The run took an edge of its flow, and is now in `stage`. The first has no `source` and no `outcome`."""

    stage: str
    kind: str  # "Talk", "Do", "Wait" or "End"
    at: float
    source: str = ""
    outcome: str = ""
    guard: str = ""  # the edge's guard, as `guard_id` gives it


@value_class
class Prepared(e.Event, name="flow.prepared"):
    """What the stage's terms came to. They are worked out once for each visit."""

    arguments: str = ""
    deadline: float | None = None
    match: Mapping[str, Any] | None = None


@value_class
class Reviewed(e.Event, name="flow.reviewed"):
    """The flow has acted on these calls or events. `answer` is the one among them that is an exit or an event."""

    calls: Sequence[str]
    answer: str | None = None


@value_class
class Answered(e.Event, name="flow.answered"):
    """The model has finished its turn, with these words for the user."""

    text: str


def path_of(events: Iterable[e.Event]) -> list[Entered]:
    """The stages that a run has been through, from `run.events`. The last is where it stands."""
    return [each for each in events if isinstance(each, Entered)]


@dataclass(slots=True)
class _Answer:
    id: str
    stage: str  # where it was given
    depth: int  # how many stages of the trail had been entered before it


class Journey:
    """A fold of the journal alone, so it is the same under a flow that has since changed."""

    def __init__(self) -> None:
        self.visit: Entered | None = None
        self.prepared: Prepared | None = None
        self.steps: list[str] = []  # the calls that this visit to a `Do` has proposed
        self.waits: list[str] = []  # the ids of the waits that this visit has opened
        self.is_introduced = False  # the user has been told of this visit, by its `say` or by the model
        self.has_rested = False  # the run has stopped during this visit
        self.edges_taken: set[tuple[str, str, str, str]] = set()  # each is a source, outcome, target and guard
        self.unreviewed: dict[str, e.Signalled | None] = {}  # the calls that have ended, and the events just taken
        self.kept: dict[str, e.Signalled] = {}  # the events that no stage has used
        self.writes: list[str] = []  # a line for each that went through, since the last ending

        # An unanswered message is "noted" if it came during a `Do`: only a stage that could act on it answers it.
        self.message: Literal["unanswered", "noted"] | None = None
        self.message_at = 0.0
        self.is_handed_back = False
        self.is_mid_turn = False  # the model has made calls, and has yet to answer
        self.unsaid: list[str] = []  # words for the user, which the next stop carries
        self.last_output: str | None = None  # of the latest stop, while nothing has happened since

        # Since the run last rested, heard from the model or took an event:
        self.moves = 0
        self.timed_out: set[str] = set()

        self._trail: list[str] = []  # the stages that led here, with every cycle cut out
        self._answers: list[_Answer] = []  # the exits and events that are not forgotten
        self._leading: str | None = None  # the latest of them, while only `Do` stages have come since
        self._has_confirmed = False  # the user's next message says yes to an approval, and needs no answer

    def stale_on_entering(self, stage: str) -> list[str]:
        """The exits and events that entering a stage forgets. The one that leads there is never among them.

        Going back to a stage on the trail forgets all since then. Coming to one again forgets what was given in it.
        """
        if stage in self._trail:
            depth = self._trail.index(stage)
            return [each.id for each in self._answers if each.depth > depth and each.id != self._leading]
        return [each.id for each in self._answers if each.stage == stage and each.id != self._leading]

    def apply(self, event: e.Event, state: State) -> None:
        if change := _CHANGES.get(type(event)):
            change(self, event, state)

    def _entered(self, event: Entered, state: State) -> None:
        if event.stage in self._trail:
            del self._trail[self._trail.index(event.stage) :]
            for each in self._answers:
                each.depth = min(each.depth, len(self._trail))
        self._trail.append(event.stage)
        if event.kind != "Do":
            self._leading = None
        if self.visit is None or self.visit.kind == "End":  # the message that starts a flow has done its job
            self.message, self.writes = None, []
        self.visit, self.prepared, self.steps, self.waits, self.last_output = event, None, [], [], None
        self.is_introduced = self.has_rested = self.is_mid_turn = self.is_handed_back = False
        self.edges_taken.add((event.source, event.outcome, event.stage, event.guard))
        self.moves += 1
        if event.outcome == "timeout":
            self.timed_out.add(event.source)

    def _prepared(self, event: Prepared, state: State) -> None:
        self.prepared = event

    def _wait_opened(self, event: e.WaitOpened, state: State) -> None:
        self.waits.append(event.id)

    def _planned(self, event: e.CallPlanned, state: State) -> None:
        if event.is_step:
            self.steps.append(event.call)

    def _finished(self, event: e.CallFinished, state: State) -> None:
        self.unreviewed[event.call] = None
        record = inside(state).calls.records[event.call]
        if record.child or (event.outcome == "ok" and record.attempts.made):
            made = [it for it in record.child.writes if it.endswith(": ok")] if record.child else [record.line]
            self.writes = [*self.writes, *made][-_WRITES_TOLD:]

    def _signalled(self, event: e.Signalled, state: State) -> None:
        self.kept[event.id] = event

    def _taken(self, event: e.SignalTaken, state: State) -> None:
        signal = self.kept.pop(event.id)
        self.unreviewed[signal_as_call(signal).id] = signal
        self.moves, self.timed_out = 0, set()

    def _reviewed(self, event: Reviewed, state: State) -> None:
        for call in event.calls:
            self.unreviewed.pop(call, None)
        results = (getattr(inside(state).calls.records.get(call), "result", None) for call in event.calls)
        were_skipped = all(each is not None and each.outcome == "skipped" for each in results)  # as a move does
        if self.visit and self.visit.kind != "Do" and not were_skipped:
            self._leading = event.answer
        if event.answer and self.visit:
            self._answers.append(_Answer(event.answer, self.visit.stage, len(self._trail)))

    def _forgotten(self, event: e.Forgotten, state: State) -> None:
        forgotten = set(event.calls)
        self._answers = [each for each in self._answers if each.id not in forgotten]

    def _approval_answered(self, event: e.ApprovalAnswered, state: State) -> None:
        self._has_confirmed = event.by == state.principal.id

    def _user_spoke(self, event: e.UserSpoke, state: State) -> None:
        if self.message != "unanswered" and not self._has_confirmed:
            self.message_at = self.message_at if self.message else -math.inf if event.at is None else event.at
            self.message = "noted" if self._is_in_step else "unanswered"

    def _handed_back(self, event: e.HandedBack, state: State) -> None:
        self.is_handed_back = True

    def _replied(self, event: e.Event, state: State) -> None:
        if not isinstance(event, e.ChildReported) or event.hears_user:
            self.message, self.is_handed_back, self.is_mid_turn, self.is_introduced = None, False, True, True
            self.moves, self.timed_out, self.last_output = 0, set(), None

    def _said(self, event: e.Said | Answered, state: State) -> None:
        self.unsaid += [event.text] if event.text else []
        self.is_introduced, self.is_mid_turn, self.last_output = True, False, None

    def _stopped(self, event: e.Stopped, state: State) -> None:
        self.unsaid, self.last_output, self.has_rested, self._has_confirmed = [], event.output, True, False
        self.moves, self.timed_out, self._leading = 0, set(), self._leading if self._is_in_step else None
        if event.status in ("needs_user_input", "blocked", "completed"):
            self.is_mid_turn = self.is_handed_back = False

    @property
    def _is_in_step(self) -> bool:
        return self.visit is not None and self.visit.kind == "Do"


_CHANGES: dict[type[e.Event], Any] = {
    Entered: Journey._entered,
    Prepared: Journey._prepared,
    Reviewed: Journey._reviewed,
    Answered: Journey._said,
    e.Said: Journey._said,
    e.WaitOpened: Journey._wait_opened,
    e.CallPlanned: Journey._planned,
    e.CallFinished: Journey._finished,
    e.Signalled: Journey._signalled,
    e.SignalTaken: Journey._taken,
    e.Forgotten: Journey._forgotten,
    e.ApprovalAnswered: Journey._approval_answered,
    e.UserSpoke: Journey._user_spoke,
    e.HandedBack: Journey._handed_back,
    e.ModelReplied: Journey._replied,
    e.ChildReported: Journey._replied,
    e.Stopped: Journey._stopped,
}
