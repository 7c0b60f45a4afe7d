"""JSON Lines, gzipped or not, read a line at a time. A file that is one JSON array is read whole."""

import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, BinaryIO, TypeAlias, TypeVar

from ...core.errors import InterlockError

MAX_CHARS = 128_000_000  # of a line, or of a file that is read whole
_NOT_BLANK = re.compile(r"[^\s\ufeff]")

File: TypeAlias = str | os.PathLike[str] | BinaryIO
T = TypeVar("T")


class BadRecording(InterlockError, ValueError):
    """A recording or a fixture cannot be read. The message says where, and why."""


OnError: TypeAlias = Callable[[BadRecording], object] | None


def report(error: BadRecording, on_error: OnError) -> None:
    if on_error is None:
        raise error from None
    on_error(error)


def read_lines(file: File, parse: Callable[[Any, int], T], on_error: OnError = None) -> Iterator[T]:
    """`parse(value, number)` of each line that is not blank. A bad line is raised, or else given to `on_error`."""
    name = os.fspath(file) if isinstance(file, str | os.PathLike) else getattr(file, "name", "The input")
    for unit, number, value in _numbered(file, name):
        try:
            item = parse(value(), number)
        except BadRecording as cause:
            report(BadRecording(f"{name}, {unit} {number}: {cause}"), on_error)
        else:
            yield item


def _numbered(file: File, name: str) -> Iterator[tuple[str, int, Callable[[], Any]]]:
    number, first = 1, True
    with ExitStack() as stack:
        raw: Any = stack.enter_context(open(file, "rb")) if isinstance(file, str | os.PathLike) else file
        raw = raw if hasattr(raw, "peek") else io.BufferedReader(raw)
        unzipped = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        # Bad bytes are kept, so that they are reported on their own line and not somewhere in the same buffer.
        text = io.TextIOWrapper(unzipped, encoding="utf-8", errors="surrogateescape")
        stack.callback(text.detach)
        try:
            # Files that were joined have a byte order mark on several lines.
            while line := _within_limit(text.readline(MAX_CHARS + 1)).removeprefix("\ufeff"):
                if first and "\0" in line[:4]:
                    raise BadRecording("it is not UTF-8 text. Save the file as UTF-8.")
                if first and (line.strip() in ("[", "{") or line.startswith("[{")):
                    whole = _value(_within_limit("\n" * (number - 1) + line + text.read(MAX_CHARS)), _items)
                    for place, item in enumerate(whole, 1):
                        yield "item", place, partial(lambda item: item, item)
                elif not line.isspace():
                    first = False
                    yield "line", number, partial(_value, line.strip())
                number += 1
        except BadRecording as cause:
            raise BadRecording(f"{name}, from line {number}: {cause}") from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise BadRecording(f"{name}, line {number}: the gzip data is damaged or cut short ({error}).") from None


def _within_limit(text: str) -> str:
    if len(text) > MAX_CHARS:
        raise BadRecording(f"it is over the limit of {MAX_CHARS:,} characters. Save one run on each line.")
    return text


def _items(data: bytes) -> list[Any]:
    """The items of an array, or indented objects one after another, as a tracer's console exporter prints them."""
    text, decoder, place, found = data.decode(), json.JSONDecoder(), 0, []
    while start := _NOT_BLANK.search(text, place):
        value, place = decoder.raw_decode(text, start.start())
        found += value if isinstance(value, list) else [value]
    return found


def _value(text: str, load: Callable[[bytes], Any] = json.loads) -> Any:
    try:
        return load(text.encode())
    except UnicodeError:
        raise BadRecording("it is not UTF-8 text. Save the file as UTF-8.") from None
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if error.lineno > 1 else ""
        raise BadRecording(f"it is not JSON ({error.msg}: {line}column {error.colno}).") from None
    except (ValueError, RecursionError):
        raise BadRecording("it is nested too deeply, or holds a number of thousands of digits.") from None
