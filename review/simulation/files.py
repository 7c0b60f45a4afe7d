"""JSON Lines, gzipped or not, read a line at a time."""

import gzip
import io
import json
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, BinaryIO, TypeAlias, TypeVar

from ...core.errors import InterlockError

MAX_LINE_CHARS = 128_000_000

File: TypeAlias = str | os.PathLike[str] | BinaryIO
T = TypeVar("T")


class BadRecording(InterlockError, ValueError):
    """A recording or a fixture cannot be read. The message says where, and why."""


def read_lines(
    file: File, parse: Callable[[Any, int], T], on_error: Callable[[BadRecording], object] | None = None
) -> Iterator[T]:
    """`parse(value, number)` of each line that is not blank. A bad line is raised, or else given to `on_error`."""
    name = os.fspath(file) if isinstance(file, str | os.PathLike) else getattr(file, "name", "The input")
    for number, line in _numbered(file, name):
        try:
            item = parse(_value(line), number)
        except BadRecording as cause:
            error = BadRecording(f"{name}, line {number}: {cause}")
            if on_error is None:
                raise error from None
            on_error(error)
        else:
            yield item


def _numbered(file: File, name: str) -> Iterator[tuple[int, str]]:
    number = 0
    with ExitStack() as stack:
        raw: Any = stack.enter_context(open(file, "rb")) if isinstance(file, str | os.PathLike) else file
        raw = raw if hasattr(raw, "peek") else io.BufferedReader(raw)
        unzipped = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        # Bad bytes are kept, so that they are reported on their own line and not somewhere in the same buffer.
        text = io.TextIOWrapper(unzipped, encoding="utf-8", errors="surrogateescape")
        stack.callback(text.detach)
        try:
            while line := text.readline(MAX_LINE_CHARS + 1):
                number += 1
                if len(line) > MAX_LINE_CHARS:
                    raise BadRecording(f"{name}, line {number}: it is over the limit of {MAX_LINE_CHARS:,} characters.")
                if line := line.removeprefix("\ufeff").strip():  # files that were joined have a mark on several lines
                    if line in ("[", "{", "[{") or line.startswith("[{"):
                        fix = "jq -c '.[]'" if line[0] == "[" else "jq -c ."
                        raise BadRecording(f"{name}, line {number}: it needs one object a line. Convert it with {fix}")
                    if "\0" in line[:4]:
                        raise BadRecording(f"{name} is not UTF-8 text. Save it as UTF-8.")
                    yield number, line
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise BadRecording(f"{name}, line {number + 1}: the gzip data is damaged or cut short ({error}).") from None


def _value(line: str) -> Any:
    try:
        return json.loads(line.encode())
    except UnicodeError:
        raise BadRecording("it is not UTF-8 text. Save the file as UTF-8.") from None
    except json.JSONDecodeError as error:
        raise BadRecording(f"it is not JSON ({error.msg}: column {error.colno}).") from None
    except (ValueError, RecursionError):
        raise BadRecording("it is nested too deeply, or holds a number of thousands of digits.") from None
