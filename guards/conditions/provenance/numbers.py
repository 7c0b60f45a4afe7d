"""The numbers that a person wrote, in figures or in English words."""

import re
from collections.abc import Iterator
from decimal import Decimal, localcontext

from ....core.data.decimals import EXACT
from .words import normal

_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SMALL = {word: n for n, word in enumerate(f"{_UNITS} seventeen eighteen nineteen".split())}
_SMALL |= {word: 10 * n for n, word in enumerate(_TENS.split(), 2)}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_SUFFIXES = {"k": 10**3, "bn": 10**9}
_HALF = Decimal("0.5")

_GROUPING = "'\u2019\u00a0\u202f\u2009"
_PIECE = re.compile(
    # Figures that are part of a code, a date, a time or a link are no number.
    r"(?<![a-z\d_./@-])(?<!\d:)(?:x|usd|eur|gbp|chf)?(?P<sign>[-\u2212]?)[$€£¥₹]?"
    rf"(?P<figures>(?>\d{{1,100}}(?:[.,]\d{{1,30}}|[{_GROUPING}]\d{{3}}){{0,30}}|\.\d{{1,30}}))"
    r"(?P<unit>[a-z]{0,5}+)(?![a-z\d_@]|[-:/]\d|\.[a-z])"
    r"|(?P<word>[a-z]+)|[^ \t-]"
)
# Each with its decimal mark. The first that fits wins, so 1,200 is 1200 and 1.200 is 1.2.
_NOTATIONS = [
    (re.compile(rf"(?:\d*|[1-9]\d{{0,2}}(?:,\d\d)*(?:[,{_GROUPING}]\d{{3}})+)(?:\.\d+)?"), "."),
    (re.compile(rf"(?:\d+|[1-9]\d{{0,2}}(?:[.{_GROUPING}]\d{{3}})+)(?:,\d\d?)?"), ","),
]


def numbers(text: str) -> Iterator[Decimal]:
    """Each number whole: "five hundred" gives neither 5 nor 100."""
    phrase: list[str | Decimal] = []
    for piece in _PIECE.finditer(normal(text) + "\n"):
        word = piece["word"]
        if word in _SMALL or word in _SCALES or word in ("a", "and", "half", "point", "minus"):
            phrase.append(word)
            continue
        yield from _read(phrase)
        phrase = list(_figures(piece)) if piece["figures"] else []


def _figures(piece: re.Match[str]) -> Iterator[Decimal]:
    figures, scale = piece["figures"], _SUFFIXES.get(piece["unit"], 1)
    if piece["unit"] in ("m", "b") or re.match(r"0\d\d", figures):  # metres or millions; a code
        return
    for notation, mark in _NOTATIONS:
        if notation.fullmatch(figures):
            number = Decimal(re.sub(rf"[^\d{mark}]", "", figures).replace(mark, "."))
            number = EXACT.multiply(number, scale) if scale > 1 else number
            yield number.copy_negate() if piece["sign"] else number
            return
    if re.fullmatch(r"[\d,]+", figures):
        yield from map(Decimal, figures.split(","))


def _read(phrase: list[str | Decimal]) -> Iterator[Decimal]:
    """Split a run of number words where one cannot continue the number before it."""
    phrase = [*phrase, "", "", ""]
    at = 0
    while phrase[at] != "":
        with localcontext(EXACT):
            number, end = _number(phrase, at)
        if end > at:
            yield number.copy_negate() if phrase[at - 1] == "minus" else number
        at = max(end, at + 1)


def _number(phrase: list[str | Decimal], at: int) -> tuple[Decimal, int]:
    """The number that starts here, and where it ends."""
    total, group = Decimal(0), Decimal(0)
    room, largest = 100, 10**12  # what the next small word, and the next scale, must be below
    start, first = at, phrase[at]
    if isinstance(first, Decimal):
        group, room, at = first, 0, at + 1
    elif first == "half" and phrase[at + 1] == "a" and phrase[at + 2] in _SCALES:
        group, room, at = _HALF, 0, at + 2
    elif first in _SCALES:
        group = Decimal(1)
    while isinstance(word := phrase[at], str):
        if _SMALL.get(word, room) < room:
            group += _SMALL[word]
            room = 10 if _SMALL[word] >= 20 else 0
        elif group and (scale := _SCALES.get(word, largest)) < largest and (scale > 100 or group < 100):
            group, room = group * scale, 100 if scale >= 100 else 0
            if scale > 100:
                total, group, largest = total + group, Decimal(0), scale
        elif at > start and phrase[at : at + 3] == ["and", "a", "half"]:
            group, room, at = group + (largest if total and not group else 1) * _HALF, 0, at + 2
        elif at > start and word == "point" and _digit(phrase[at + 1]):
            digits = ""
            while len(digits) < 20 and (digit := _digit(phrase[at + 1])):
                digits, at = digits + digit, at + 1
            group, room = group + Decimal(f"0.{digits}"), 0
        elif not (at > start and word == "and" and room == 100 and phrase[at + 1] in _SMALL):
            break
        at += 1
    return total + group if total else group, at


def _digit(word: str | Decimal) -> str:
    return str(_SMALL[word]) if isinstance(word, str) and _SMALL.get(word, 10) < 10 else ""
