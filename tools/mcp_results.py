"""Turns what an MCP server returned from a call into the call's result."""

import json
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ..core.attachment import Attachment, media_type_of
from ..core.data.plain import numbered, ordered, readable
from ..core.errors import DefinitionError
from .arguments import as_json

_SIGNATURE_CHARS = 32


def result_value(result: Any, attach: bool = True) -> Any:
    """Return the structured content, with any text that says more under "server_text". With none, return the content.

    An image or a document is an `Attachment`, wherever the server put it. Without `attach`, it is only named.
    """
    parts = [(attach and _attachment(block)) or _text(block) for block in result.content]
    if result.structured_content is None:
        if all(isinstance(each, str) for each in parts):
            return "\n".join(map(str, parts))
        return parts[0] if len(parts) == 1 else parts
    said_as = {data: part for block, part in zip(result.content, parts, strict=True) if (data := _binary(block))}
    placed: set[str] = set()
    structured = _without_binary(result.structured_content, said_as, placed) if said_as else result.structured_content
    said = {*map(_comparable, _forms_of(result.structured_content))}
    more = [each for each in parts if isinstance(each, str) and each.strip() and not _repeats(each, said)]
    files = [part for data, part in said_as.items() if isinstance(part, Attachment) and data not in placed]
    added = [(name, it) for name, it in [("server_text", "\n".join(more)), ("attachments", files)] if it]
    if not added:
        return _unwrapped(structured)
    return numbered([*(structured if isinstance(structured, dict) else {"result": structured}).items(), *added])


def result_text(result: Any) -> str:
    """Return all that a result says, as text."""
    value = result_value(result, attach=False)
    return value if isinstance(value, str) else readable(value)


def _unwrapped(structured: Any) -> Any:
    """The SDK's servers wrap any value that is not an object."""
    return structured["result"] if isinstance(structured, dict) and [*structured] == ["result"] else structured


def _attachment(block: Any) -> Attachment | None:
    """Return a block's content if a model could read it. A provider would refuse a whole request for a false image."""
    content = getattr(block, "resource", block)
    with suppress(DefinitionError, ValueError):
        if data := _binary(block):
            kind = media_type_of(b64decode(data[:_SIGNATURE_CHARS]))
            found = Attachment(kind or content.mime_type or "", data, str(getattr(content, "uri", "")))
            return found if kind or found.is_text else None
    return None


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


def _without_binary(value: Any, said_as: dict[str, Any], placed: set[str]) -> Any:
    """A server may repeat a block's base64 in its structured content, where it would pass for text."""
    if isinstance(value, dict):
        return {name: _without_binary(item, said_as, placed) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_binary(item, said_as, placed) for item in value]
    if isinstance(value, str) and value in said_as:
        placed.add(value)
        return said_as[value]
    return value


def _forms_of(structured: Any) -> Iterator[Any]:
    """What a server may send as text beside its structured content, and say nothing more by."""
    yield structured
    if isinstance(structured, dict) and len(structured) == 1:
        (structured,) = structured.values()
    yield from _with_items(structured)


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
