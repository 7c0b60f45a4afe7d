"""Turns what an MCP server returned from a call into the call's result."""

import json
from collections.abc import Iterator
from typing import Any

from ..core.data.plain import numbered, ordered, readable
from .arguments import as_json


def result_value(result: Any) -> Any:
    """Return the structured content, with any text that says more under "server_text". With none, return the text."""
    if result.structured_content is None:
        return "\n".join(map(_text, result.content))
    notes = {data: _text(block) for block in result.content if (data := _binary(block))}
    structured = _without_binary(result.structured_content, notes) if notes else result.structured_content
    # The SDK's servers wrap any value that is not an object in this way.
    value = structured["result"] if isinstance(structured, dict) and [*structured] == ["result"] else structured
    said = {_comparable(each) for each in (structured, *_with_items(value))}
    more = [text for text in map(_text, result.content) if text.strip() and not _repeats(text, said)]
    if not more:
        return value
    fields = structured if isinstance(structured, dict) else {"result": structured}
    return numbered([*fields.items(), ("server_text", "\n".join(more))])


def result_text(result: Any) -> str:
    """Return all that a result says, as text."""
    value = result_value(result)
    return value if isinstance(value, str) else readable(value)


def _text(block: Any) -> str:
    content = getattr(block, "resource", block)
    if hasattr(content, "text"):
        return str(content.text)
    about = [getattr(content, name, None) for name in ("uri", "name", "description", "mime_type")]
    return f"[not shown: {', '.join(str(each) for each in about if each) or 'binary content'}]"


def _binary(block: Any) -> str | None:
    """Return the base64 of an image, a sound or a file."""
    content = getattr(block, "resource", block)
    return getattr(content, "data", None) or getattr(content, "blob", None)


def _without_binary(value: Any, notes: dict[str, str]) -> Any:
    """A server may repeat a block's base64 in its structured content, where it would pass for text."""
    if isinstance(value, dict):
        return {name: _without_binary(item, notes) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_binary(item, notes) for item in value]
    return notes.get(value, value) if isinstance(value, str) else value


def _with_items(value: Any) -> Iterator[Any]:
    """The SDK's servers send each item of a list as a text block of its own."""
    yield value
    if isinstance(value, list):
        for item in value:
            yield from _with_items(item)


def _comparable(value: Any) -> str:
    return ordered(as_json(value, True))


def _repeats(text: str, said: set[str]) -> bool:
    try:
        return _comparable(text) in said or _comparable(json.loads(text)) in said
    except (ValueError, RecursionError):
        return False
