"""What a write does, apart from how the model worded it.

A model that tries again rarely uses the same words, so calls are also compared in a reduced form, in which ids lose
their spelling and remarks are left out. An argument's part is guessed from its name and its value. A wrong guess
either asks a person needlessly, or leaves the two calls to be compared exactly.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

from ..data.plain import ordered
from .argument_names import Part, part_of, purposes_of
from .spelling import DATE, folded, folded_amount, folded_phone, folded_text

__all__ = ["Likeness", "folded", "names_a_target"]

_TARGETS: frozenset[Part] = frozenset(["target", "phone", "file"])
_TEXTS: frozenset[Part] = frozenset(["reason", "remark", "description", "title", "content", "prose"])
_ID_MARK = re.compile(r"[\d@]")
_CODE_MARK = re.compile(r"[={}|]|\w\(")


def names_a_target(name: str) -> bool:
    return part_of(name) in _TARGETS or part_of(name) == "reference"


class Likeness:
    """One call's canonical arguments, reduced. `amounts` names arguments that are known to be money."""

    def __init__(self, tool: str, arguments: Mapping[str, Any], amounts: Collection[str] = ()) -> None:
        self._purposes, self._arguments, self._amounts = purposes_of(tool), dict(arguments), amounts
        self._leaves: list[tuple[Part, Any, bool]] = []  # each scalar, with its part and whether it is in a list
        self._add_leaves(self._arguments, "other", False)
        self._parts = {part for part, _, _ in self._leaves}
        self._pays = "money" in self._parts or "pays" in self._purposes
        self.moves_money = self._pays or "price" in self._parts

    def _add_leaves(self, value: Any, part: Part, listed: bool) -> None:
        if isinstance(value, dict):
            for name, item in value.items():
                self._add_leaves(item, self._named(name, part), listed)
        elif isinstance(value, list):
            for item in value:
                self._add_leaves(item, part, True)
        elif value is not None and value != "":
            self._leaves.append((self._valued(part, value), value, listed))

    def _named(self, name: str, outer: Part) -> Part:
        """The part of a field, as far as its name and the object around it tell."""
        part = part_of(name)
        if outer in ("reason", "code") or (outer == "money" and part == "price"):
            return outer
        return "money" if name in self._amounts and part != "price" else part

    def _valued(self, part: Part, value: Any) -> Part:
        """The part of a scalar, where its value says more than its name."""
        if isinstance(value, bool):
            return "detail" if part == "detail" else "means"
        if not isinstance(value, str):
            return "target" if part == "other" and type(value) is int else part
        if part in ("money", "price") and not _ID_MARK.search(value):
            return "other"  # such as value="blue"
        if part == "target" and _CODE_MARK.search(value):
            return "code"
        if part != "other":
            return part
        if DATE.match(value):
            return "detail"
        words = len(value.split(maxsplit=4))
        return "prose" if words > 4 else "target" if words == 1 and value.isascii() and _ID_MARK.search(value) else part

    def _wording(self) -> set[Part]:
        """The parts that only comment on what this call does."""
        parts, purposes = self._parts, self._purposes
        is_aimed = not parts.isdisjoint(_TARGETS)
        is_deal = self.moves_money or "quantity" in parts or "deals" in purposes
        has_text = "content" in parts or "title" in parts
        wording: set[Part] = {"reason", "nonce"}
        if "decides" not in purposes and (is_aimed or is_deal or has_text):
            wording.add("request")
        if "schedules" not in purposes and (self._pays or has_text):
            wording.add("timestamp")
        if self._pays:
            wording |= _TEXTS
            if is_aimed:
                wording.update(("other", "means", "reference"))
        elif "annotates" not in purposes:
            if is_deal or not purposes & {"delivers", "edits"}:
                wording.add("remark")
            if is_deal and is_aimed:
                wording.update(("description", "prose"))
            if "title" in parts and "edits" not in purposes:
                wording.update(("description", "remark"))
        return wording

    @property
    def essence(self) -> Any:
        """Equal for two calls that probably do the same thing."""
        wording = self._wording()
        return self._reduced(self._arguments, "other", () if self._parts <= wording else wording)

    def _reduced(self, value: Any, part: Part, wording: Collection[Part]) -> Any:
        """The value in one spelling, or None if nothing of it counts."""
        if part == "code":
            return value.strip("\n").rstrip("; ") if isinstance(value, str) and "file" not in self._parts else value
        if isinstance(value, dict):
            return {
                name: reduced
                for name, item in value.items()
                if (reduced := self._reduced(item, self._named(name, part), wording)) is not None
            } or None
        if isinstance(value, list):
            items = (self._reduced(item, part, wording) for item in value)
            return sorted((item for item in items if item is not None), key=ordered) or None
        if value is None or value == "" or (part := self._valued(part, value)) in wording:
            return None
        if part in ("money", "price", "quantity"):
            return folded_amount(value)
        if part == "phone" or (part == "target" and "phones" in self._purposes):
            return folded_phone(value)
        if not isinstance(value, str):
            return folded(value)
        # In a file, a change of case, punctuation or indentation is an edit.
        is_stored = "files" in self._purposes or ("file" in self._parts and "sends" not in self._purposes)
        if part in (("code", "content", "prose", "other") if is_stored else ("code",)):
            return value
        return folded_text(value) if part in _TEXTS else folded(value)

    def subjects(self) -> frozenset[str]:
        """The ids and recipients that the call is about."""
        named = [value for part, value, _ in self._leaves if part in _TARGETS]
        others = [it for part, it, _ in self._leaves if part in ("other", "reference", "card") and isinstance(it, str)]
        return frozenset(str(folded(value)) for value in named or others)

    @property
    def aim(self) -> frozenset[str]:
        """What a second try at the call must keep. It may correct a list of items, but not one of recipients."""
        named = [it for part, it, listed in self._leaves if part in _TARGETS and (not listed or "@" in str(it))]
        return frozenset(str(folded(value)) for value in named) or self.subjects()
