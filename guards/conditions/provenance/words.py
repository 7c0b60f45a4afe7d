"""Text as tokens, so that a value is matched whole and however it is spelled."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, Generic, TypeVar

from .addresses import is_address, leads_somewhere

Tokens = tuple[str, ...]
T = TypeVar("T")

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # scripts that put no space between words
_BREAKS = rf"\s,;=|\"'`()\[\]{{}}<>“”„«»\u2018\u2019\u2014\u3001\u3002\uff01\uff0c\uff1a\uff1f{_UNSPACED}"
# Dots, slashes, hyphens and @ stay inside a token, so that no part of an address stands for the whole.
_TOKEN = re.compile(rf"[{_UNSPACED}]|(?:[^{_BREAKS}]|(?<=\d),(?=\d{{3}}(?!\d)))+")
_LABEL_OR_BOLD = re.compile(r":(?<=[a-zA-Z]:)(?=\w)|\*\*")
_GROUPED = re.compile(  # an IBAN or a telephone number, as people space them
    r"\b[A-Z]{2}\d\d(?: [A-Z\d]{4}){2,7}(?: \d[A-Z\d]{0,2})?\b|\+\d{1,3}(?:[ ()-]{1,2}\d{1,8}){2,5}\b"
)
_WEB = re.compile(r"(?:https?://)?(?:www\.)?(.+?)/?")
_AMOUNT = re.compile(r"[$€£¥₹]?(-?(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*)(?:\.\d+)?)[$€£¥₹]?")
# A link whose host goes on past a break, as in https://example.com;@elsewhere
_DISGUISED = re.compile(rf"://[^/?#{_BREAKS}]*+[^\s/?#]{{0,200}}?[@.\u3002]\w[^\s/?#]*")
_WORDS_AT_ONCE = 3


def normal(text: str) -> str:
    return _ungrouped(text).lower()


def _ungrouped(text: str) -> str:
    return _GROUPED.sub(lambda found: re.sub(r"[ ()-]", "", found[0]), unicodedata.normalize("NFC", text))


def tokens(text: str) -> Tokens:
    """Without case, sentence punctuation, a link's scheme, or an amount's currency and separators."""
    found = _TOKEN.findall(_LABEL_OR_BOLD.sub(" ", normal(text)))
    return tuple(each if each.isalnum() else _bare(each) for each in found)


def _bare(token: str) -> str:
    token = token.lstrip("#@").rstrip(".:!?") if token.strip("#@./:!?") else token
    if amount := _AMOUNT.fullmatch(token):
        return spelled(amount[1].replace(",", ""))
    link = _WEB.fullmatch(token) if "." in token else None
    return link[1] if link else token


def spelled(number: str | Decimal) -> str:
    """The one spelling of a number."""
    digits = number if isinstance(number, str) else f"{number:f}"
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def is_number(words: Tokens) -> bool:
    return len(words) == 1 and bool(_AMOUNT.fullmatch(words[0]))


def addresses(text: str) -> Iterator[tuple[str, str]]:
    """Each address in some text as it is written, and what it belongs to: itself, or the link whose query it is in."""
    text = _ungrouped(text)
    yield from ((found[0][3:], found[0]) for found in _DISGUISED.finditer(text))
    text, link, end = _LABEL_OR_BOLD.sub(" ", text), "", 0
    for found in _TOKEN.finditer(text):
        word = found[0].lstrip("#@").rstrip(".:!?")
        link, end = link if text[end : found.start()] == "=" else "", found.end()
        if word.isalpha() or not is_address(word):
            continue
        if leads_somewhere(word):
            link = word if "?" in word else ""
            yield word, word
        else:
            yield word, link or word


def values(argument: Any) -> Iterator[str]:
    """Each string and number in some plain JSON. A key counts if it is an address, as in {account: amount}."""
    if isinstance(argument, dict):
        yield from (key for key in argument if is_address(key))
        argument = list(argument.values())
    if isinstance(argument, list):
        for item in argument:
            yield from values(item)
    elif isinstance(argument, str):
        if argument.strip():
            yield argument
    elif type(argument) in (int, float):
        yield spelled(Decimal(str(argument)))


class Phrases(Generic[T]):
    """Where each phrase was first seen. A look-up costs the same however much has been added.

    A long phrase counts as seen once every three words running of it have been.
    """

    def __init__(self) -> None:
        self._first: dict[int, int] = {}
        self._sources: list[T] = []

    def add(self, words: Tokens, source: T) -> None:
        runs = {run for length in range(1, _WORDS_AT_ONCE + 1) for run in _runs(words, length)}
        if new := runs.difference(self._first):
            self._sources.append(source)
            self._first.update(dict.fromkeys(new, len(self._sources) - 1))

    def find(self, words: Tokens) -> T | None:
        latest = -1
        for run in _runs(words, min(len(words), _WORDS_AT_ONCE)):
            if run not in self._first:
                return None
            latest = max(latest, self._first[run])
        return self._sources[latest] if words else None


def _runs(words: Tokens, length: int) -> Iterator[int]:
    # Hashes take a fraction of the memory of the tuples, and never leave this process.
    return map(hash, zip(*(words[start:] for start in range(length)), strict=False))
