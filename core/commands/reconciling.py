"""A person's word on a write whose outcome is unknown."""

from dataclasses import field
from functools import partial
from typing import Any

from ..calls import ledgers
from ..calls.late_attempts import late_attempts
from ..calls.record import CallRecord
from ..data.plain import plain
from ..data.value_class import keyword_value_class
from ..data.values import copied
from ..errors import CommandRefused, DefinitionError
from ..journal import events as e
from ..principal import STAFF, Principal, check_name
from ..runs.access import check_answers
from ..runtime.resuming import go_on
from ..runtime.runner import Runner
from ..state.run_state import RunState
from ..tasks.requests import Task
from .command import Command, check_person

_NO_RECEIPT = "A person confirmed that this happened."


@keyword_value_class
class Reconcile(Command):
    """Say whether an unknown write happened. `result` is its receipt, if you have it."""

    name = "reconcile"
    by: Principal = field()
    wait_id: str  # the id of the unsettled write
    happened: bool
    result: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_person(self)
        check_name("An unsettled write's id", self.wait_id)
        if not isinstance(self.happened, bool):
            raise DefinitionError(f"happened= takes True or False, not {self.happened!r:.60}.")
        try:
            object.__setattr__(self, "result", copied(self.result, partial(plain, lossy=False)))
        except ValueError as error:
            raise DefinitionError(f"result= cannot be stored: {error}.") from None

    def check_access(self, state: RunState) -> None:
        check_answers(state, self.by, STAFF, "reconcile a write")

    def concerns(self, state: RunState) -> bool:
        return bool(self._call(state) or self._effect(state))

    def not_found(self) -> CommandRefused:
        return CommandRefused(f"Run {self.run_id} has no unsettled write {self.wait_id!r:.80}.")

    def is_repeat(self, state: RunState) -> bool:
        if (settled := self._settled(state)) is None:
            return False
        happened, who, receipt = settled
        agrees = self.result is None or plain(self.result) == plain(receipt)
        # Once the service itself has answered, a person who agrees with it has nothing to add.
        is_theirs = who == self.by.id and (not happened or agrees)
        if happened != self.happened or not (is_theirs or (who is None and agrees)):
            verdict = "happened" if happened else "did not happen"
            raise CommandRefused(f"That write is already settled{f' by {who}' if who else ''}: it {verdict}.")
        return True

    def record(self, runner: Runner) -> Task[None]:
        state = runner.state
        record, effect = self._call(state), self._effect(state)
        key = record.id if record else effect[0] if effect else ""
        if not self.happened and (job := late_attempts.get(state.key(key))):
            news = "has since returned, so it did happen" if job.done else "is still running, and may yet happen"
            raise CommandRefused(f"That write {news}. Call resume() once it has ended.")
        yield from go_on(runner, state.place)
        if record is None:
            runner.journal.record(e.EffectFinished(key, self.result, self.happened, self.by.id))
        elif self.happened:
            value = _NO_RECEIPT if self.result is None else plain(self.result)
            redacted = state.agent.redacted(record.tool, value)
            runner.journal.record(e.CallFinished(key, "ok", value, redacted, settled_by=self.by.id))
        else:
            message = "A person checked: this did not happen."
            failed = e.failure(key, "error", "did_not_happen", message, retryable=True, settled_by=self.by.id)
            yield from runner.commit(failed, ledgers.releases(state, record))

    def _call(self, state: RunState) -> CallRecord | None:
        sent = (each for each in reversed(state.calls.records.values()) if each.attempts.made)
        return next((each for each in sent if state.key(each.id) == self.wait_id), None)

    def _effect(self, state: RunState) -> tuple[str, int] | None:
        """The key and the attempt of the node's own write that this command names."""
        attempts = ((key, n + 1) for key, count in state.nodes.effect_attempts.items() for n in range(count))
        return next((each for each in attempts if state.effect_id(*each) == self.wait_id), None)

    def _settled(self, state: RunState) -> tuple[bool, str | None, Any] | None:
        """Whether the write happened, the person who said so and its receipt; or None while that is unknown."""
        if record := self._call(state):
            if record.attempts.unknown:
                return None
            if record.result is None:
                return False, None, None
            who = record.result.settled_by
            return record.succeeded, None if who == "status" else who, record.result.value
        effect = self._effect(state)
        assert effect
        key, attempt = effect
        if attempt < state.nodes.effect_attempts[key]:
            return False, None, None
        ended = state.nodes.effects.get(key)
        return (ended.happened, ended.settled_by, ended.value) if isinstance(ended, e.EffectFinished) else None
