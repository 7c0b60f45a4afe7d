"""Telling a result's structured fields from its free text."""

import ast
import json
import re
from collections.abc import Iterator
from typing import Any

from ....core.data.plain import MAX_DEPTH
from .words import values

_FIELD_CHARS, _FIELD_WORDS = 120, 10
# However short, these hold what somebody typed.
_WRITTEN = re.compile(
    r"(?:body|bio|caption|comment|content|description|html|memo|message|note|review|snippet|subject|summary|text|title)s?$",
    re.IGNORECASE,
)
_MAILBOX = re.compile(r"[^<>@]*<([^<>\s]+@[^<>\s]+)>")
_REPR_START = re.compile(r"[\[{(]|\w+\(")
_YAML_START = re.compile(r"(?:---\n)?(?:- |[a-z_][\w.-]*:\s)")
_YAML_KEY = re.compile(r"[a-z_][\w.-]*")


def parsed(text: str) -> Any:
    """The structure that some text spells in JSON, Python or YAML, or None if it is prose."""
    text = text.strip()
    for parse in (json.loads, _python, _yaml):
        try:
            structure = parse(text)
        except (ValueError, SyntaxError, RecursionError, MemoryError):
            continue
        return structure if isinstance(structure, dict | list) else None
    return None


def pieces(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, str, bool]]:
    """Each scalar of a structure: the key above it, its text, and whether it is a field and not free text."""
    if depth > MAX_DEPTH:
        raise ValueError("it is nested too deep")
    if isinstance(value, dict):
        for key, item in value.items():
            yield from pieces(key, name, depth + 1)
            yield from pieces(item, key, depth + 1)
    elif isinstance(value, list):
        for item in value:
            yield from pieces(item, name, depth + 1)
    else:
        for text in values(value):
            text = text.strip()
            short = len(text) <= _FIELD_CHARS and "\n" not in text and len(text.split()) <= _FIELD_WORDS
            is_field = short and not _WRITTEN.search(name[-20:])
            yield name, text, is_field
            if is_field and (mailbox := _MAILBOX.fullmatch(text)):
                yield name, mailbox[1], True


def _python(text: str) -> Any:
    if not _REPR_START.match(text):
        raise ValueError("it is no repr")
    return _literal(ast.parse(text, mode="eval").body)


def _literal(node: ast.expr | None) -> Any:
    """As `ast.literal_eval`, but `Order(id=7)` and `Decimal("5")` give what they hold."""
    match node:
        case ast.Dict():
            return {str(_literal(key)): _literal(item) for key, item in zip(node.keys, node.values, strict=True)}
        case ast.List() | ast.Tuple() | ast.Set():
            return [_literal(item) for item in node.elts]
        case ast.Call() if node.keywords:
            return {str(each.arg): _literal(each.value) for each in node.keywords}
        case ast.Call():
            return _literal(node.args[0]) if len(node.args) == 1 else None
        case ast.Constant() | ast.UnaryOp():
            return ast.literal_eval(node)
    raise ValueError("it is no repr")


def _yaml(text: str) -> Any:
    """Nearly any letter or invoice is valid YAML, so only what a program would write counts."""
    if not _YAML_START.match(text) or "\n#" in text:
        raise ValueError("it is no YAML")
    import yaml

    # Built from events, since a loader would expand aliases and recurse without bound.
    stack: list[list[Any]] = [[]]
    try:
        for event in yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            if isinstance(event, yaml.ScalarEvent):
                stack[-1].append(event.value)
            elif isinstance(event, yaml.AliasEvent):
                stack[-1].append("")
            elif isinstance(event, yaml.CollectionStartEvent):
                stack.append([])
                if len(stack) > MAX_DEPTH:
                    raise ValueError("it is nested too deep")
            elif isinstance(event, yaml.CollectionEndEvent):
                items = stack.pop()
                is_mapping = isinstance(event, yaml.MappingEndEvent)
                if is_mapping and 2 * len(set(map(str, items[::2]))) < len(items):
                    raise ValueError("a key comes twice, so a text may have added it")
                stack[-1].append(dict(zip(map(str, items[::2]), items[1::2], strict=True)) if is_mapping else items)
    except yaml.YAMLError as error:
        raise ValueError("it is no YAML") from error
    (document,) = stack[0]
    records = document if isinstance(document, list) else [document]
    if not all(_YAML_KEY.fullmatch(key) for each in records if isinstance(each, dict) for key in each):
        raise ValueError("its keys are headings")
    return document
