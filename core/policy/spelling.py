"""One spelling for the ids, amounts, phone numbers and texts that a model writes in several ways."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from ..data.plain import ordered

DATE = re.compile(r"\d{4}[-/]\d\d?\b|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?:\d\d")

_LONGEST = 20_000  # a longer text is compared as it stands, which bounds the work
_SEPARATORS = r"\s_()\u2010-\u2015-"
_SEPARATOR = re.compile(f"[{_SEPARATORS}]+")
_BETWEEN_DIGITS = re.compile(rf"(?<=\d)[{_SEPARATORS}]+(?=\d)")
_DIGIT = re.compile(r"\d")
_MAILBOX = re.compile(r"(?:[^<>@]*<|mailto:)?([^\s<>@]+@[^\s<>@]+)>?")
_PHONE = re.compile(rf"\+?[\d./{_SEPARATORS}]+")
_AMOUNT = re.compile(r"(\D*)(\d+(?:[,.' ]\d{2,3}(?=[,.' ]\d))*(?:[,' ]\d{3}(?!\d))?)(?:[.,](\d*))?(\D*)")
_WORD = re.compile(r"[-+]?\d+(?:[.,:]\d+)*|\w+|[^\w\s.,;:!'\"\u2010-\u201f\u3001\u3002\u00a1\u00bf-]")
_FILLERS = frozenset(
    "a an the is are be been has have it its your this that of and please just now hi hello dear thanks".split()  # noqa: SIM905
)


def _normal(text: str) -> str:
    if not text.isascii():
        text = "".join(each for each in unicodedata.normalize("NFKC", text) if unicodedata.category(each) != "Cf")
    return text.casefold().replace("\u2212", "-")


def folded(value: Any) -> Any:
    """An id without its spelling: case, width, spaces, hyphens, invisible characters, quotes and a leading # or 0."""
    if isinstance(value, dict):
        return {name: folded(item) for name, item in value.items()}
    if isinstance(value, list):
        return sorted(map(folded, value), key=ordered)
    if type(value) is int:
        return str(value)
    if not isinstance(value, str) or len(value) > _LONGEST:
        return value
    text = _normal(value).strip().strip("\"'`").lstrip("#").rstrip(".")
    if not text.isalnum():
        text = _unpunctuated(text)
    return (text.lstrip("0") or "0") if text.isdecimal() else text or value


def _unpunctuated(text: str) -> str:
    if "@" in text and (mailbox := _MAILBOX.fullmatch(text)):
        return mailbox[1]
    if DATE.match(text):
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text.upper())
            text = (moment.astimezone(UTC) if moment.tzinfo else moment).replace(tzinfo=None).isoformat()
            return text.removesuffix("T00:00:00")
    elif text.startswith("-"):
        return text
    elif len(_DIGIT.findall(text)) >= 7:  # a long number, such as an IBAN, is grouped only to be read
        return _SEPARATOR.sub("", text).removeprefix("+")
    return "-".join(_SEPARATOR.sub("", piece) for piece in _BETWEEN_DIGITS.split(text))  # 1-11 is not 11-1


def folded_phone(value: Any) -> Any:
    """The last nine digits, which are the same with a country code and without."""
    if _PHONE.fullmatch(text := str(value)) and len(digits := _DIGIT.findall(text)) >= 7:
        return "".join(digits[-9:])
    return folded(value)


def folded_amount(value: Any) -> Any:
    """An amount as plain digits, whether it is 1200.5, "$1,200.50" or "1.200,50". Its sign and any letters stay."""
    if not (len(text := str(value)) < 100 and (found := _AMOUNT.fullmatch(_normal(text)))) or found[1].endswith("."):
        return folded(value)
    whole, fraction = "".join(_DIGIT.findall(found[2])).lstrip("0"), (found[3] or "").rstrip("0")
    marks = "".join(each for each in found[1] + found[4] if each.isalpha() or each in "-%(")
    return f"{whole}.{fraction}{marks}"


def folded_text(text: str) -> Any:
    """Each word with the one after it, and the last with the first, leaving out punctuation and filler words.

    The pairs keep who does what to whom, and are the same when two clauses change places.
    """
    words = [word for word in _WORD.findall(_normal(text)) if word not in _FILLERS] if len(text) <= _LONGEST else []
    return sorted(map(" ".join, zip(words, words[1:] + words[:1], strict=True))) or text.strip()
