"""The words by which a run that waits for a person is found.

They come from arguments that the run's own principal may not be allowed to see. So a host searches a person's own
runs only by `kind_word` and `tool_word`.
"""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from ..data.words import words_in
from ..errors import DefinitionError

MOST_WORDS = 2000  # of one run
_MOST_SEARCHED = 50
_CHARACTERS_OF_A_VALUE = 500
_NO_WORD = ":"


def kind_word(kind: str) -> str:
    """Finds the runs that have a wait of this kind. No text has such a word, since a word holds no colon."""
    return f"kind:{kind}"


def tool_word(tool: str) -> str:
    """Finds the runs that wait about a call of this tool."""
    return f"tool:{tool}"


def words_of_search(text: str) -> tuple[str, ...]:
    """What a run must have to match a search. Blank text matches all runs, and text with no letter or digit none."""
    if len(text) > _CHARACTERS_OF_A_VALUE or len(words := words_in(text)) > _MOST_SEARCHED:
        raise DefinitionError(f"A search has at most {_MOST_SEARCHED} words and {_CHARACTERS_OF_A_VALUE} characters.")
    return tuple(words) if words or not text.strip() else (_NO_WORD,)


def words_of_run(kinds: Iterable[str], tools: Iterable[str], values: Iterable[Any]) -> tuple[str, ...]:
    """A run's words, from its waits' kinds and tools and from JSON values. The earliest values are the last cut."""
    text = " ".join(islice(_texts(values), MOST_WORDS))
    return tuple(dict.fromkeys(chain(map(kind_word, kinds), map(tool_word, tools), words_in(text))))[:MOST_WORDS]


def _texts(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, dict):
            yield from _texts(value.values())
        elif isinstance(value, list | tuple):
            yield from _texts(value)
        elif value is not None:
            yield str(value)[:_CHARACTERS_OF_A_VALUE]
