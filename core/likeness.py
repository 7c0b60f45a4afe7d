"""What a write does, apart from how the model worded it.

A model that tries again rarely uses the same words, so calls are also compared in a reduced form, in which ids lose
their spelling and remarks are left out. An argument's part is guessed from its name and its value. A wrong guess
either asks a person needlessly, or leaves the two calls to be compared exactly.
"""

import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any, Literal

from .plain import ordered

Part = Literal["money", "quantity", "target", "means", "reason", "remark", "content", "incidental", "other"]

_PARTS: dict[Part, str] = {
    "money": "amount amt price total subtotal cents sum cost fee value credit usd eur gbp dollars euros pence",
    "quantity": "quantity qty count units",
    "reason": "reason why justification rationale explanation cause",
    "remark": "note memo comment remark",
    "content": "body text message msg content subject title description detail summary html caption",
    "means": "card method via channel carrier currency speed priority mode type kind",
    "incidental": "nonce idempotency timestamp trace correlation",
    "target": "id to recipient payee beneficiary receiver name user customer client account iban email phone address "
    "order invoice ticket booking reservation subscription campaign sku item product number no code key ref reference "
    "path file url",
}
_PART_OF_WORD = {word: part for part, words in _PARTS.items() for word in words.split()}
# With one of these in its name, a tool may exist to deliver its note or comment.
_DELIVERS = re.compile(r"send|post|notif|repl|add|log|writ|append|updat|edit|set|mail|record|save|leave|creat|tell|sms")
_FILLERS = frozenset(
    "a an the is are was were be been has have had we i it its your our my this that of for and please just now".split()  # noqa: SIM905
)
_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*")
_WORD = re.compile(r"[-+]?\d+(?:[.,:]\d+)*|\w+|[^\w\s.,;:!?'\"\u2019-]")
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?:\d\d")
_ID_MARK = re.compile(r"[\d@]")
_SEPARATOR = re.compile(r"(?<!\d)[\s_-]+|[\s_-]+(?!\d)")


def folded(value: Any) -> Any:
    """An id without its spelling: case, width, spaces, hyphens, invisible characters, quotes and a leading # or 0."""
    if isinstance(value, dict):
        return {name: folded(item) for name, item in value.items()}
    if isinstance(value, list):
        return sorted(map(folded, value), key=ordered)
    if type(value) is int:
        return str(value)
    if not isinstance(value, str):
        return value
    text = _normal(value).strip().strip("\"'`").lstrip("#").rstrip(".")
    bare = text if text.startswith("-") else _SEPARATOR.sub("", text)
    return (bare.lstrip("0") or "0") if bare.isdecimal() else bare or value


def _normal(text: str) -> str:
    if not text.isascii():
        text = "".join(each for each in unicodedata.normalize("NFKC", text) if unicodedata.category(each) != "Cf")
    return text.casefold()


@lru_cache(maxsize=4096)
def _words_of(name: str) -> tuple[str, ...]:
    words = (word.lower() for word in _NAME_WORD.findall(name))
    return tuple(word if word in _PART_OF_WORD else word.removesuffix("s") for word in words)


@lru_cache(maxsize=4096)
def _part(name: str) -> Part:
    """The last word of a name that we know decides, as in refund_reason, order_total and message_id."""
    words = _words_of(name)
    parts = [_PART_OF_WORD[word] for word in words if word in _PART_OF_WORD]
    if "incidental" in parts or words[-2:] == ("request", "id"):
        return "incidental"
    if "reason" in parts or ("means" in parts and parts[-1] == "target" and "channel" not in words):
        return "reason" if "reason" in parts else "means"
    return parts[-1] if parts else "other"


def names_a_target(name: str) -> bool:
    return _part(name) == "target"


def _leaves(value: Any, name: str = "", listed: bool = False) -> Iterator[tuple[str, Any, bool]]:
    """Each scalar, with the name above it and whether it is in a list."""
    if isinstance(value, dict):
        for inner, item in value.items():
            yield from _leaves(item, inner, listed)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, name, True)
    elif value is not None and not isinstance(value, bool):
        yield name, value, listed


class Likeness:
    """One call's canonical arguments, reduced. `amounts` names arguments that are known to be money."""

    def __init__(self, tool: str, arguments: Mapping[str, Any], amounts: Collection[str] = ()) -> None:
        self._tool, self._arguments, self._amounts = tool.lower(), dict(arguments), amounts
        self._leaves = [(self._part(name, it), it, listed) for name, it, listed in _leaves(self._arguments)]
        parts = {part for part, _, _ in self._leaves}
        self.moves_money = "money" in parts
        self._counts = self.moves_money or "quantity" in parts
        self._is_aimed = "target" in parts

    def _part(self, name: str, value: Any) -> Part:
        part = "money" if name in self._amounts else _part(name)
        if part == "money" and isinstance(value, str) and not _ID_MARK.search(value):
            return "content"  # such as value="blue"
        if part == "other" and isinstance(value, str) and not _DATE.match(value):
            words = value.split(maxsplit=4)
            return "content" if len(words) > 4 else "target" if len(words) == 1 and _ID_MARK.search(value) else part
        return "target" if part == "other" and type(value) is int else part

    @property
    def essence(self) -> Any:
        """Equal for two calls that probably do the same thing."""
        return self._reduced(self._arguments, "", True) or self._reduced(self._arguments, "", False)

    def _reduced(self, value: Any, name: str, dropping: bool) -> Any:
        if isinstance(value, dict):
            items = ((inner, self._reduced(item, inner, dropping)) for inner, item in value.items())
            return {inner: item for inner, item in items if item not in (None, "", [], {})}
        if isinstance(value, list):
            return sorted(filter(None, ([self._reduced(item, name, dropping)] for item in value)), key=ordered)
        part = self._part(name, value)
        if dropping and self._is_wording(part, name, value):
            return None
        if isinstance(value, str) and part in ("content", "remark", "reason"):
            return sorted(word for word in _WORD.findall(_normal(value)) if word not in _FILLERS) or value.strip()
        return _amount(value) if part == "money" else folded(value)

    def _is_wording(self, part: Part, name: str, value: Any) -> bool:
        """Whether the value only comments on what the call does."""
        if part == "remark" and not self._counts:
            return not (_DELIVERS.search(self._tool) or any(word in self._tool for word in _words_of(name)))
        if part == "other":
            return self.moves_money and self._is_aimed and isinstance(value, str) and not _DATE.match(value)
        return part in ("reason", "remark", "incidental") or (part == "content" and self.moves_money)

    def subjects(self, listed: bool = True) -> frozenset[str]:
        """The ids and recipients that the call is about; with `listed`, those in lists too."""
        leaves = [(part, value) for part, value, in_list in self._leaves if listed or not in_list]
        named = [value for part, value in leaves if part == "target"]
        named = named or [it for part, it in leaves if part == "other" and isinstance(it, str) and not _DATE.match(it)]
        return frozenset(str(folded(value)) for value in named)


def _amount(value: Any) -> Any:
    """An amount that is given as text, such as "$1,200.50", has one spelling."""
    if isinstance(value, str) and (found := re.fullmatch(r"\W?(\d+(?:,\d{3})*)(?:\.(\d*?)0*)?", value.strip())):
        sign = "-" if value.strip().startswith("-") else ""
        return sign + found[1].replace(",", "") + (f".{found[2]}" if found[2] else "")
    return str(value) if type(value) in (int, float) else folded(value)
