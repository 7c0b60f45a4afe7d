"""What an interrupt says, and the answers that `Command(resume=...)` can carry. Both are plain JSON."""

import json
import re
from typing import Annotated, Any

from pydantic import BaseModel, PlainValidator, ValidationError

from ...core import commands
from ...core.commands.dispatch import accept
from ...core.data.plain import dumps
from ...core.errors import CommandRefused, DefinitionError
from ...core.principal import Principal
from ...core.runs.access import check_sees
from ...core.runs.run import Run
from ...core.runtime.runner import Runner
from ...core.tasks.requests import Task
from .conversation import latest_id


class _Identity(BaseModel, extra="forbid"):
    id: str
    scopes: frozenset[str] = frozenset()
    tenant: str | None = None


def principal(given: object) -> Principal:
    if isinstance(given, Principal):
        return given
    try:
        return Principal(**vars(_Identity.model_validate(given)))
    except ValidationError:
        raise DefinitionError(
            f'An identity is a Principal, or {{"id": ..., "scopes": [...], "tenant": ...}}, not {given!r:.80}.'
        ) from None


class _Answer(BaseModel, strict=True, extra="forbid"):
    """Each names what it answers, so one that LangGraph delivers late or twice cannot answer something else."""

    by: Annotated[Principal, PlainValidator(principal)]


class _Approve(_Answer):
    approve: str
    arguments: dict[str, Any] | None = None

    def record(self, runner: Runner) -> Task[None]:
        return accept(
            runner, commands.Approve(run_id=runner.state.id, wait_id=self.approve, by=self.by, arguments=self.arguments)
        )


class _Deny(_Answer):
    deny: str
    reason: str | None = None

    def record(self, runner: Runner) -> Task[None]:
        return accept(runner, commands.Deny(run_id=runner.state.id, wait_id=self.deny, by=self.by, reason=self.reason))


class _Reconcile(_Answer):
    reconcile: str
    happened: bool
    result: Any = None

    def record(self, runner: Runner) -> Task[None]:
        return accept(
            runner,
            commands.Reconcile(
                run_id=runner.state.id, wait_id=self.reconcile, happened=self.happened, by=self.by, result=self.result
            ),
        )


class _Reply(_Answer):
    reply: str
    text: str

    def record(self, runner: Runner) -> Task[None]:
        state, message_id = runner.state, f"answer-{self.reply}"
        check_sees(state, self.by)
        asked = state.status == "needs_user_input" and self.reply == latest_id(state)
        if not (asked or message_id in state.conversation.message_ids):
            raise CommandRefused(f"Run {state.id} is not waiting for a reply to {self.reply!r:.80}.")
        return accept(runner, commands.Reply(run_id=state.id, text=self.text, message_id=message_id, by=self.by))


class _Resume(_Answer):
    resume: str

    def record(self, runner: Runner) -> Task[None]:
        _check_run(self.resume, runner.state.id)
        return accept(runner, commands.Resume(run_id=runner.state.id, by=self.by))


class Cancel(_Answer):
    cancel: str

    def check(self, run_id: str) -> None:
        _check_run(self.cancel, run_id)


def _check_run(named: str, run_id: str) -> None:
    if named != run_id:
        raise CommandRefused(f"This is run {run_id}, not {named!r:.80}.")


Answer = _Approve | _Deny | _Reconcile | _Reply | _Resume | Cancel
_KINDS: dict[str, type[Answer]] = {
    "approve": _Approve,
    "deny": _Deny,
    "reconcile": _Reconcile,
    "reply": _Reply,
    "resume": _Resume,
    "cancel": Cancel,
}


def unaddressed(given: object) -> object:
    """The answer in `{interrupt.id: answer}`, which LangGraph unwraps only while it knows the interrupt."""
    if isinstance(given, dict) and len(given) == 1 and re.fullmatch("[0-9a-f]{32}", str(*given)):
        return next(iter(given.values()))
    return given


def parse(given: object) -> Answer:
    kinds = [kind for name, kind in _KINDS.items() if isinstance(given, dict) and name in given]
    if len(kinds) != 1:
        raise CommandRefused(f'An answer is a dict with "by" and exactly one of: {", ".join(_KINDS)}.')
    try:
        return kinds[0].model_validate(given)
    except ValidationError as error:
        problems = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5])
        raise CommandRefused(f"The answer is malformed. {problems}") from None


def report(run: Run, refused: str | None) -> dict[str, Any]:
    """The run as JSON. LangGraph's savers fail on an integer past 64 bits, so that becomes text."""
    fields = json.loads(dumps(run.as_json()), parse_int=lambda n: int(n) if int(n).bit_length() < 64 else n)
    return {**fields, "refused": refused}


def question(run: Run, refused: str | None) -> dict[str, Any]:
    """The run as it waits, with the answers that it takes. In those, None marks what must be filled in."""
    forms: list[dict[str, Any]] = [{verb: each.id} for each in run.approvals for verb in ("approve", "deny")]
    forms += [{"reconcile": each.id, "happened": None} for each in run.unsettled]
    if run.status == "needs_user_input":
        forms.append({"reply": latest_id(run.state), "text": None})
    forms += [{"resume": run.id}, {"cancel": run.id}]
    return {
        **report(run, refused),
        "next_step": "Fill in one of answers, and pass it as Command(resume=...). "
        'Its "by" is {"id": ..., "scopes": [...], "tenant": ...}, for a person whom you have authenticated.',
        "answers": [{**form, "by": None} for form in forms],
    }
