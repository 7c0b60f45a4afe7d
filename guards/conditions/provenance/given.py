"""What people and the application have said in a run, and what a call asks for."""

import json
from collections.abc import Iterable, Iterator
from functools import lru_cache

from ....core.data.plain import shorten
from ....core.data.visible import visible
from ....core.errors import DefinitionError
from ....core.journal import events as e
from ....core.policy.case import Case, History
from .numbers import numbers
from .words import Phrases, Tokens, is_number, spelled, tokens, values


class Given:
    """A view of the user's words, the application's `context=`, and what staff have written."""

    def __init__(self) -> None:
        self._phrases: Phrases[bool] = Phrases()
        self._numbers: set[str] = set()
        self._proposed: dict[str, str] = {}

    def __contains__(self, words: Tokens) -> bool:
        # A token will not do for a number: "1.5 million" has the token 1.5.
        return words[0] in self._numbers if is_number(words) else bool(self._phrases.find(words))

    def apply(self, event: e.Event, state: History) -> None:
        match event:
            case e.RunStarted(context=str(text)) | e.HandedBack(note=text):
                self.add(text)
            case e.UserSpoke() if not state.is_sub_agent:  # a sub-agent's "user" is its parent's model
                self.add(event.text)
            case e.ModelReplied() | e.CallPlanned():
                self._proposed.update(proposals(event))
            case e.CallRewritten():
                if event.by:  # a reviewer vouches for what they changed, and not for what they left
                    before = {tokens(each) for each in proposed_values(self._proposed[event.call])}
                    for value in proposed_values(event.arguments):
                        if tokens(value) not in before:
                            self.add(value)
                self._proposed[event.call] = event.arguments

    def add(self, text: str) -> None:
        self._phrases.add(tokens(text), True)
        self._numbers.update(map(spelled, numbers(text)))


@lru_cache(maxsize=64)
def standing(instructions: str) -> Given:
    """An agent's instructions, which all its runs share."""
    given = Given()
    given.add(instructions)
    return given


def proposals(event: e.ModelReplied | e.CallPlanned | e.CallRewritten) -> dict[str, str]:
    """The arguments of each call, as JSON text."""
    if not isinstance(event, e.ModelReplied):
        return {event.call: event.arguments}
    return {call: arguments for call, _, arguments in event.calls}


def proposed_values(arguments: str) -> list[str]:
    try:
        return list(values(json.loads(arguments)))
    except (ValueError, RecursionError):
        return []


def chosen(case: Case, names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each value that the model chose for the named arguments, or for all, with its argument's name."""
    arguments = case.chosen
    for name in names or arguments:
        yield from ((name, value) for value in values(arguments.get(name)))


def quoted(value: str) -> str:
    return f'"{visible(shorten(value, 80), keep="")}"'


def check_names(condition: str, names: Iterable[object]) -> None:
    for name in names:
        if not (isinstance(name, str) and name):
            raise DefinitionError(f'{condition} takes names, such as "recipient", not {name!r:.60}.')
