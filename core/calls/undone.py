"""The writes that a run set out to make and did not, which its ending must not hide."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

from ..data.plain import digest
from ..data.value_class import value_class
from ..policy.call import Invalid
from ..policy.likeness import Likeness, names_a_target
from ..policy.spelling import folded
from .record import CallRecord
from .state import CallState


@value_class
class WriteOutcome:
    """How one write ended. A sub-agent reports its own in this form."""

    tool: str
    kind: Literal["made", "denied", "failed"]
    subjects: Sequence[str] = ()  # digests of the ids and recipients that it was about
    essence: str | None = None  # a digest of what it would have done
    sentence: str = ""
    turn: int = 0  # how many replies of the model's there were when it was proposed

    def makes_good(self, earlier: "WriteOutcome") -> bool:
        """Whether this is a second try at that write, which went through."""
        is_retry = self.turn > earlier.turn and {*earlier.subjects} <= {*self.subjects}
        is_same = self.essence is not None and self.essence == earlier.essence
        return self.kind == "made" and self.tool == earlier.tool and (is_retry or is_same)


@value_class
class Undone:
    """The writes since the run last ended: those that went through, and those that nothing has made good."""

    outcomes: Sequence[WriteOutcome] = ()

    @property
    def missing(self) -> list[WriteOutcome]:
        return [each for each in self.outcomes if each.kind != "made"]

    @property
    def half_done(self) -> bool:
        """Whether one write failed while another went through. A denial is a decision, and no failure."""
        return {"made", "failed"} <= {each.kind for each in self.outcomes}

    @property
    def is_checkable(self) -> bool:
        """Whether a `done=` check may have the last word: no write failed, and one went through after each denial."""
        return bool(self.outcomes) and self.outcomes[-1].kind == "made" and not self.half_done

    @property
    def reason(self) -> str:
        if self.half_done:
            return "half_done"
        return "write_failed" if any(each.kind == "failed" for each in self.missing) else "write_denied"

    @property
    def detail(self) -> str:
        made = ", ".join(dict.fromkeys(each.tool for each in self.outcomes if each.kind == "made"))
        sentences = list(dict.fromkeys(each.sentence for each in self.missing))[-5:]
        return " ".join([*sentences, *([f"These did go through: {made}."] if made else [])])


def undone(state: CallState, own_writes: Sequence[str] = (), in_full: bool = False) -> Undone:
    """`own_writes` names those that nodes have made. Unless `in_full`, it is empty when every write went through."""
    if not in_full and all(record.succeeded and not record.child for record in state.calls.writes):
        return Undone()
    outcomes = [WriteOutcome(name, "made") for name in own_writes]
    missing: list[WriteOutcome] = []
    for outcome in _outcomes(state):
        mended = _made_good_by(outcome, missing) if outcome.kind == "made" else []
        if mended:
            outcomes, missing = ([it for it in each if it not in mended] for each in (outcomes, missing))
        outcomes.append(outcome)
        missing += [outcome] if outcome.kind != "made" else []
    return Undone(outcomes)


def undone_by(record: CallRecord) -> Undone:
    """The writes of one call of a sub-agent."""
    return Undone(list(_of_sub_agent(record)))


def _made_good_by(made: WriteOutcome, missing: list[WriteOutcome]) -> list[WriteOutcome]:
    """The earlier tries at the same write. Two different writes of one turn are two tasks, and it mends only one."""
    tries = [each for each in missing if made.makes_good(each)]
    by_turn = {each.turn: each for each in sorted(tries, key=lambda each: each.essence == made.essence)}
    return [each for each in tries if each.essence == by_turn[each.turn].essence]


def _outcomes(state: CallState) -> Iterator[WriteOutcome]:
    # The calls of one hand-off share a run, whose latest report covers them all.
    latest = {record.child.run if record.child else record.id: record for record in state.calls.writes}
    for record in latest.values():
        if record.child:
            yield from _of_sub_agent(record)
        elif record.result and record.result.outcome != "replayed":
            outcome = _of_call(state, record)
            # The user has been asked since it failed, and may have chosen another item in its place.
            is_open_to_change = outcome.kind != "made" and record.turn <= state.calls.asked_user_at
            yield replace(outcome, subjects=()) if is_open_to_change else outcome


def _of_call(state: CallState, record: CallRecord) -> WriteOutcome:
    assert record.result
    outcome = WriteOutcome(record.tool, "made", turn=record.turn)
    if not record.succeeded:
        error = record.shown
        is_decision = record.result.outcome == "denied" and error["code"] not in ("approval_expired", "policy_error")
        # A reviewer's reason is for the model. The run's detail may be shown to the customer.
        message = error["message"].partition(":")[0] if error["code"] == "approval_denied" else error["message"]
        sentence = f"{record.tool} was not done. {message.rstrip('.')}."
        outcome = replace(outcome, kind="denied" if is_decision else "failed", sentence=sentence)
    try:
        likeness, key = state.likeness(record), state.tool(record).key
        subjects = [str(folded(state.parsed(record).canonical.get(name))) for name in key]
        subjects = subjects or sorted(likeness.aim)
    except Invalid as invalid:
        # Its repair is about the same thing, unless that is what was wrong with it.
        given = record.arguments if isinstance(record.arguments, dict) else {}
        named = {name: value for name, value in given.items() if names_a_target(name)}
        if (tool := state.agent.tools.get(record.tool)) and tool.key:
            named = {name: value for name, value in named.items() if name in tool.key}
        if not named or any(map(names_a_target, re.findall(r"\w+(?=[:.'])", str(invalid)))):
            return outcome
        return replace(outcome, subjects=_digests(Likeness(record.tool, named).aim))
    return replace(outcome, subjects=_digests(subjects), essence=digest(likeness.essence))


def _digests(subjects: Iterable[str]) -> list[str]:
    return sorted(digest(each)[:16] for each in subjects)


def _of_sub_agent(record: CallRecord) -> Iterator[WriteOutcome]:
    assert record.child
    reported = [replace(WriteOutcome(**each), turn=record.turn) for each in record.child.outcomes]
    yield from reported
    task = WriteOutcome(record.tool, "made", _digests([str(folded(record.source))]), turn=record.turn)
    has_failed = record.result and not record.succeeded and (record.child.half_done or not record.child.hears_user)
    if has_failed and all(each.kind == "made" for each in reported):
        yield replace(task, kind="failed", sentence=f"{record.tool} did not finish. {record.shown['message']}")
    elif record.succeeded and any(each.kind == "made" for each in reported):
        yield task
