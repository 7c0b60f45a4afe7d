"""Puts the program's names and messages in the words of someone who does not program."""

import re
from typing import Any

from ...core.errors import DefinitionError
from ..typed import read_object

_NAME = re.compile(r"[a-z][a-z0-9]*([_ ][a-z0-9]+)*")
_CALL = re.compile(r"\b(\w{1,100})\((\{.{0,2000}?\})\)")  # such as refund({"amount":5})
_ADVICE_TO_CODE = re.compile(r" ?\bCall [a-z_]+\(\)[^.]{0,100}\.")  # such as "Call resume()."


def label(name: str) -> str:
    """A name such as order_id as "Order ID". Any other text stays as it is."""
    if not _NAME.fullmatch(name):
        return name
    text = " ".join(word.upper() if word in ("id", "url", "usd", "sku", "iban") else word for word in name.split("_"))
    return text[0].upper() + text[1:]


def plainly(message: str, wait_id: str = "") -> str:
    """A message with no JSON, no id of what was answered, and no advice on what a program should call."""
    for noun in ("approval", "wait") if wait_id else ():
        message = message.replace(f"The {noun} {wait_id} is void:", "This request has lapsed:")
        message = message.replace(f"The {noun} {wait_id}", "This request")
    return _CALL.sub(_call_in_words, _ADVICE_TO_CODE.sub("", message))


def _call_in_words(call: re.Match[str]) -> str:
    try:
        arguments = read_object(call[2])
    except DefinitionError:
        return call[0]
    return f"“{label(call[1])}” ({in_a_line(arguments)})" if arguments else f"“{label(call[1])}”"


def in_a_line(value: Any, depth: int = 0) -> str:
    """A JSON value, to be read at a glance. It is not exact: text has no quotes, and what lies deep is left out."""
    if not isinstance(value, dict | list):
        return {True: "yes", False: "no", None: "none"}[value] if isinstance(value, bool | None) else str(value)
    if not value or depth > 3:
        return "…" if value else "none"
    if isinstance(value, dict):
        text = " · ".join(f"{label(name)}: {in_a_line(each, depth + 1)}" for name, each in value.items())
    else:
        text = ", ".join(in_a_line(each, depth + 1) for each in value)
    return f"({text})" if depth and isinstance(value, dict) else text
