"""How calls and results compare as text. Each function reads a bounded part of what it is given."""

import re
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

_SHORT = 300  # characters: a result this short may be no more than a message about its arguments
_COMPARED = 4000  # characters of an argument
_SEARCHED = 50_000  # characters of a message or a result, in which an item may be named
_SOURCES = 32
_ALIKE = 0.5  # the share of their words that two texts have in common
_LINE = 12  # words: a text this short, with other words filled in, is a form and not a draft

_WORD = re.compile(r"\w+")
_DIGIT = re.compile(r"\d")
_SERIAL = re.compile(r"\b\w*\d[\w.:-]*")
_NONE_FOUND = re.compile(r"\b(no|0|zero) (\w+ )?(results?|match|data|items|hits|records|rows)|\b(not|nothing) found")


def is_nothing(value: Any, text: str) -> bool:
    """Whether a result is empty, or says that nothing was found."""
    if len(text) > _SHORT:
        return False
    if isinstance(value, dict):
        lists = [each for each in value.values() if isinstance(each, list)]
        if (lists and not any(lists)) or all(each in (None, "", {}) for each in value.values()):
            return True
    return text.strip() in ("", "[]", "null", "None") or _NONE_FOUND.search(text.lower()) is not None


def comparable(text: str, arguments: Mapping[str, Any], failed: bool) -> str:
    """A result without its echo of the arguments and, if it is an error, without its times and serial numbers."""
    if len(text) <= _SHORT or failed:
        for value in arguments.values():
            if type(value) is str and len(value) > 2:
                text = text.replace(value, "")
    return _SERIAL.sub("", text[:_COMPARED]) if failed else text


def _words(text: str, limit: int) -> list[str]:
    return _WORD.findall(text[:limit].casefold())


class Mentions:
    """The items that the user's messages and the latest results have named."""

    def __init__(self) -> None:
        self.messages: deque[str] = deque(maxlen=_SOURCES)
        self.results: deque[str] = deque(maxlen=_SOURCES)
        self._spaced: dict[str, str] = {}

    def __contains__(self, item: str) -> bool:
        if not (words := _words(item, _COMPARED)):
            return False
        if len(self._spaced) > 4 * _SOURCES:
            self._spaced.clear()
        phrase = f" {' '.join(words)} "
        return any(phrase in self._words_of(source) for source in (*self.messages, *self.results))

    def _words_of(self, source: str) -> str:
        if source not in self._spaced:
            self._spaced[source] = f" {' '.join(_words(source, _SEARCHED))} "
        return self._spaced[source]


@dataclass(frozen=True)
class Change:
    """One argument as the tool's previous call had it, and as it is now."""

    old: str
    new: str

    @property
    def swapped(self) -> list[str]:
        """The words that were filled into an otherwise unchanged text."""
        old, new = self.old.split(), self.new.split()
        swapped = [word for was, word in zip(old, new, strict=False) if was != word]
        return swapped if len(old) == len(new) and len(swapped) <= 2 else []

    def names_item(self, mentions: Mentions) -> bool:
        """Whether it moves on to something that the user or a result has named."""
        if self.new in mentions:
            return True
        swapped = self.swapped
        return bool(swapped) and all(word in mentions and word not in self.old for word in swapped)

    @property
    def rewords(self) -> bool:
        """Whether it says much the same in other words. Another id or number is another question."""
        if " " not in self.new or ((swapped := self.swapped) and all(map(_DIGIT.search, swapped))):
            return False
        return self._overlap() >= _ALIKE / 2

    @property
    def revises(self) -> bool:
        """Whether it is a new draft of the same text."""
        words = len(self.new.split())
        return words > 3 and not (self.swapped and words < _LINE) and self._overlap() >= _ALIKE

    def _overlap(self) -> float:
        old, new = set(_words(self.old, _COMPARED)), set(_words(self.new, _COMPARED))
        return len(old & new) / (len(old | new) or 1)


def changes(old: Any, new: Any) -> Iterator[Change]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name, value in new.items():
            yield from changes(old.get(name), value)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new) == 1:
        yield from changes(old[0], new[0])
    elif old != new:
        yield Change(*(_text(each) for each in (old, new)))


def _text(value: Any) -> str:
    return value[:_COMPARED] if isinstance(value, str) else repr(value)[:_COMPARED].replace(" ", "")
