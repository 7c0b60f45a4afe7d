"""Puts the program's names and messages in the words of someone who does not program."""

import re

_NAME = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")
_ADVICE_TO_CODE = re.compile(r"(?:^| )[A-Z][^.]*\b[a-z_]+\(\)[^.]*\.")  # such as "Call resume()."


def label(name: str) -> str:
    """A name such as order_id as "Order ID". Any other text stays as it is."""
    if not _NAME.fullmatch(name):
        return name
    text = " ".join(word.upper() if word in ("id", "url", "usd", "sku", "iban") else word for word in name.split("_"))
    return text[0].upper() + text[1:]


def plainly(message: str, wait_id: str = "") -> str:
    """A message without the id of what was answered, and without what it tells a program to call."""
    for noun in ("approval", "wait") if wait_id else ():
        message = message.replace(f"The {noun} {wait_id} is void:", "This request has lapsed:")
        message = message.replace(f"The {noun} {wait_id}", "This request")
    return _ADVICE_TO_CODE.sub("", message).strip() or message
