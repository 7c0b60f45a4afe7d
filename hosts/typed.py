"""Turns what a person typed into values, with no rounded digit and no character that they could not see."""

import json
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from ..core.data.visible import visible
from ..core.errors import CommandRefused, DefinitionError
from ..core.policy.call import Invalid
from ..tools.arguments import Written, read

# Emoji, and scripts such as Persian, are spelled with joiners and variation selectors.
_JOINERS = re.compile(r"(?<=[^\x00-\x7f])[\u200c\u200d\ufe0f]")


def read_object(text: str) -> dict[str, Any]:
    """Read a JSON object. A number that a float would round stays as its digits, which a `Decimal` takes."""
    try:
        return {name: _exact(value) for name, value in read(text).items()}
    except Invalid as error:
        raise DefinitionError(f"The JSON cannot be read. {error}") from None


def read_json(text: str) -> Any:
    """Read any JSON value, with numbers as `read_object` keeps them."""
    try:
        json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DefinitionError(f"{text!r:.60} is not JSON: {error}") from None
    return read_object(f'{{"value":{text}}}')["value"]


def read_value(name: str, text: str, is_text: bool = False) -> Any:
    """Read a typed value without its surrounding blanks. It is JSON, unless it `is_text` or cannot be JSON."""
    blanks = "".join(each for each in set(text) if each == " " or visible(each, keep="") != each)
    text = text.strip(blanks)
    if hidden := [each for each in _JOINERS.sub("", text) if visible(each) != each]:
        raise CommandRefused(f"{name} holds the invisible character {visible(hidden[0])}. Type it again without.")
    try:
        return text if is_text else read_json(text)
    except DefinitionError:
        return text


def assignments(pairs: Sequence[str]) -> dict[str, str]:
    """Split each NAME=VALUE. No name may be given twice."""
    found: dict[str, str] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not ((name := name.strip()) and equals):
            raise CommandRefused(f"Write NAME=VALUE, such as amount=50, not {pair!r:.60}.")
        if name in found:
            raise CommandRefused(f"{name!r:.60} is given twice. Give it once.")
        found[name] = text
    return found


def edited(arguments: Mapping[str, Any], edits: Sequence[str]) -> dict[str, Any]:
    """Apply each NAME=VALUE to a call's arguments. Text stays text, and the other arguments are untouched."""
    typed = assignments(edits).items()
    return {**arguments, **{name: read_value(name, text, isinstance(arguments.get(name), str)) for name, text in typed}}


def _exact(given: Any) -> Any:
    if isinstance(given, Written):
        return float(given) if Decimal(repr(float(given))) == Decimal(given.text) else given.text
    if isinstance(given, dict):
        return {name: _exact(item) for name, item in given.items()}
    return [_exact(item) for item in given] if isinstance(given, list) else given
