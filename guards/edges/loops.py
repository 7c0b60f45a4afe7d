"""Loop detection, from the history alone."""

from collections import Counter
from dataclasses import dataclass

from ...core.calls.record import CallRecord
from ...core.data.plain import readable, shorten
from ...core.errors import DefinitionError
from ...core.graph.state import State
from ...core.state.run_state import RunState, inside
from .progress import WARNING, Key, Progress, Repetition, Sign
from .wording import is_nothing

_MORE_CHANCES = 2
_PATTERNS: dict[Sign, str] = {
    "repeated": "the same calls gave the same results",
    "error": "the same error kept coming back",
    "reworded": "reworded calls gave the same results",
    "polished": "the same text was revised over and over",
}


@dataclass(frozen=True)
class Looping:
    """Holds when the model goes on repeating itself after a warning. A person's message starts it afresh.

    One call is run for the same result at most `times` times, and `turns` turns may bring nothing new.
    """

    times: int = 3
    turns: int = 4
    reason = "loop_detected"

    def __post_init__(self) -> None:
        for name, least in [("times", 1), ("turns", 2)]:
            if type(value := getattr(self, name)) is not int or value < least:
                raise DefinitionError(f"Looping({name}=...) takes a whole number, {least} or more, not {value!r}.")

    def __call__(self, state: State) -> bool:
        run = inside(state)
        repetition = _repetition(run)
        if run.calls.open:
            return self._one_too_many(run, repetition) is not None
        return repetition.wasted_turns >= self.turns or _comebacks(run, repetition) >= self.turns

    def advise(self, state: State) -> str | None:
        """What the model is repeating, once, before it is stopped for it."""
        run = inside(state)
        repetition = _repetition(run)
        if repetition.warned:
            return None
        # Arguments and results may be a stranger's words, and this is the runtime's voice, so it quotes neither.
        if (streak := repetition.longest) and streak.count == self.times:
            what = f"{streak.record.tool} gave the same result for the same arguments {_times(streak.count)}"
        elif repetition.recurring and _comebacks(run, repetition) == self.turns - 1:
            what = f"{repetition.recurring.record.tool} failed in the same way in {repetition.recurring.count} turns"
        elif repetition.wasted_turns == self.turns - 1:
            tools = ", ".join(dict.fromkeys(record.tool for _, record in repetition.signs))
            what = f"With {tools}, {_pattern(repetition)}"
        else:
            return None
        if self(state):  # it is too late
            return None
        advice = "Do something different, ask the user, or answer with what you have"
        return f"{WARNING} {what}. {advice}. If you go on, the run will be stopped and handed to a person."

    def explain(self, state: State) -> str:
        """Say what the model was repeating, and what the user had asked for."""
        run = inside(state)
        repetition = _repetition(run)
        if record := self._one_too_many(run, repetition):
            if streak := repetition.streak(repetition.key(run, record)):
                what = f"{_shown(streak.record)} {_times(streak.count)}, and the model proposed it again."
            else:
                what = f"The model proposed {_call(record)} more than {_times(self.times)} in one turn."
        elif repetition.recurring and _comebacks(run, repetition) >= self.turns:
            what = f"The same error came in {repetition.recurring.count} turns. {_shown(repetition.recurring.record)}."
        else:
            latest = "; ".join(_shown(record) for _, record in list(repetition.signs)[-3:])
            what = f"{repetition.wasted_turns} turns brought nothing new: {_pattern(repetition)}. The latest: {latest}."
        warned = " It had been warned." if repetition.warned else ""
        return f"{what}{warned} The request was {readable(shorten(run.conversation.request, 200))}."

    def _one_too_many(self, state: RunState, repetition: Repetition) -> CallRecord | None:
        sends: list[Key] = []  # of this turn's writes that nothing else would keep from being sent again
        for record in state.calls.open.values():
            tool = state.agent.tools.get(record.tool)
            if tool is None or state.is_running(record) or record.has_begun or record.is_step:
                continue
            count, key = 0, repetition.key(state, record)
            if streak := repetition.streak(key):
                # A model that reads useful data once too often mostly goes on to finish.
                useful = streak.outside_changes is not None and not is_nothing(streak.record.shown, streak.record.text)
                count = streak.count - _MORE_CHANCES * useful
            if count + sends.count(key) >= self.times:
                return record
            if tool.effect == "write" and tool.repeatable and not tool.polling:
                sends.append(key)
        return None

    def __str__(self) -> str:
        return f"a call gave the same result {_times(self.times)}, or {self.turns} turns brought nothing new"


def _repetition(state: RunState) -> Repetition:
    return state.view(Progress).read(state)


def _comebacks(state: RunState, repetition: Repetition) -> int:
    """How often this turn's error has come back, unless malformed replies in a row account for all of it."""
    error = repetition.recurring
    return error.count - 1 if error and error.count > state.conversation.repairs.get("reply", 0) else 0


def _pattern(repetition: Repetition) -> str:
    return _PATTERNS[Counter(sign for sign, _ in repetition.signs).most_common(1)[0][0]]


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count} times"


def _call(record: CallRecord) -> str:
    return f"{record.tool}({shorten(record.source, 200)})"


def _shown(record: CallRecord) -> str:
    said = record.text if record.succeeded else record.shown["message"]
    return f"{_call(record)} {'gave' if record.succeeded else 'failed with'} {readable(shorten(said, 200))}"
