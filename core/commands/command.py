"""What every command has in common: its fields as JSON, and the questions that the dispatcher asks of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import MISSING, asdict, fields
from typing import Any, ClassVar, Self

from ..attachment import Attachment
from ..calls.record import CallRecord
from ..data.plain import MAX_RESULT_CHARS, plain
from ..data.value_class import keyword_value_class
from ..errors import CommandRefused, DefinitionError, NotPermitted
from ..principal import Principal, check_name
from ..runs.access import check_sees
from ..runs.viewing import find_run
from ..runtime.runner import Runner
from ..state.definition import Definition
from ..state.run_state import RunState
from ..tasks.requests import Task


@keyword_value_class
class Command(ABC):
    """A request to change one run. Constructing it checks its fields, and giving it twice acts once.

    `by` is the person who gives it, as the application has authenticated them. None is the application itself.
    """

    kinds: ClassVar[dict[str, type[Command]]] = {}  # every command, by name
    name: ClassVar[str]
    # If set, the dispatcher waits this many seconds for a busy run, and then returns it as it stands.
    busy_wait: ClassVar[float | None] = None
    keeps_order: ClassVar[bool] = False  # whether a procedure must first hear the commands in the run's mailbox
    user_waits: ClassVar[bool] = False  # whether the run's user is waiting for what it returns

    run_id: str
    by: Principal | None = None

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            Command.kinds[cls.name] = cls

    def __post_init__(self) -> None:
        check_name("A run's id", self.run_id)
        if not isinstance(self.by, Principal | None):
            raise NotPermitted(f"by= takes a Principal, not {self.by!r:.60}.")

    def as_json(self) -> dict[str, Any]:
        """The command as plain JSON, from which `from_json` makes it again."""
        found: dict[str, Any] = {"command": self.name}
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, Principal):
                found[field.name] = {"id": value.id, "scopes": sorted(value.scopes), "tenant": value.tenant}
            elif field.name == "attachments":
                found[field.name] = [asdict(each) for each in value]
            else:
                try:
                    found[field.name] = plain(value, lossy=False)
                except ValueError as error:
                    raise DefinitionError(f"{field.name}= cannot be stored: {error}.") from None
        return found

    @staticmethod
    def from_json(given: Mapping[str, Any]) -> Command:
        """Make the command that `given["command"]` names. `by` is believed, so never take it from a request's body."""
        values = dict(given)
        kind = Command.kinds.get(name) if isinstance(name := values.pop("command", None), str) else None
        if kind is None:
            raise DefinitionError(f"There is no command {name!r:.60}. Use one of: {', '.join(Command.kinds)}.")
        required = {field.name: field.default is MISSING for field in fields(kind)}
        if unknown := [each for each in values if each not in required]:
            raise DefinitionError(f"{kind.name} has no field {unknown[0]!r:.60}.")
        if missing := [each for each in required if required[each] and each not in values]:
            raise DefinitionError(f"{kind.name} needs the field {missing[0]}.")
        try:
            if isinstance(values.get("by"), Mapping):
                values["by"] = Principal(**values["by"])
            if "attachments" in values:
                values["attachments"] = [Attachment(**each) for each in values["attachments"]]
        except (TypeError, AttributeError):
            raise DefinitionError(f"{kind.name} has a malformed identity or attachment.") from None
        return kind(**values)

    @property
    def viewer(self) -> Principal | None:
        """The person for whom the returned run is prepared."""
        return self.by

    def with_id(self, delivery_id: str) -> Self:
        """The command as a queue must store it, so that its second delivery is known for a repeat."""
        return self

    def prepare(self, agent: Definition) -> Task[None]:
        """Do what must not wait for the run's lock. It is safe to do twice."""
        yield from ()

    def can_wait(self, agent: Definition) -> bool:
        """Whether the command goes to the mailbox of a busy run, where it would otherwise raise `RunBusy`."""
        return False

    def check_access(self, state: RunState) -> None:
        """Raise unless `by` may give this command. `state` is that of the run which the command names."""
        check_sees(state, self.by)

    def concerns(self, state: RunState) -> bool:
        """Whether this run holds what the command answers. If not, its sub-agents' runs are searched."""
        return True

    def find(self, state: RunState) -> Task[tuple[RunState, list[CallRecord]] | None]:
        """The run that the command concerns, with the calls that lead down to it."""
        return find_run(state, self.concerns)

    def not_found(self) -> CommandRefused:
        """The error for a command that concerns neither the run nor any of its sub-agents."""
        return CommandRefused(f"Run {self.run_id} does not wait for this answer.")

    def is_repeat(self, state: RunState) -> bool:
        """Whether this very command has been recorded before. It raises if someone else has answered first."""
        return False

    @abstractmethod
    def record(self, runner: Runner) -> Task[None]:
        """Journal the command's events, and set the run going if it should go on. No node runs here."""

    def carry_on(self, runner: Runner) -> Task[None]:
        """Advance the run to its next stop. The run is still held when this ends."""
        return runner.advance()


def check_text(name: str, text: object, blank: bool = False) -> None:
    if not isinstance(text, str) or not (blank or text.strip()):
        raise DefinitionError(f"{name} must be some text, not {text!r:.60}.")
    if len(text) > MAX_RESULT_CHARS:
        raise DefinitionError(f"{name} is longer than the limit of {MAX_RESULT_CHARS:,} characters.")


def check_ids(**ids: object) -> None:
    """Check the optional ids of a command."""
    for name, given in ids.items():
        if given is not None:
            check_name(f"{name}=", given)


def check_person(command: Command) -> None:
    if command.by is None:
        raise NotPermitted(f"To {command.name.replace('_', ' ')}, by= must name a Principal.")


def is_known_message(state: RunState, message_id: str | None, text: str) -> bool:
    if message_id is not None and state.conversation.message_ids.get(message_id, text) != text:
        raise CommandRefused(f"The message id {message_id} was used for other text.")
    return message_id in state.conversation.message_ids
