"""An image or a document that comes with the user's words or in a tool's result."""

from __future__ import annotations

import base64
import hashlib
import mimetypes
import os
import re
import zlib
from contextlib import suppress
from dataclasses import field
from functools import cached_property
from pathlib import Path

from .data.value_class import value_class
from .errors import DefinitionError

IMAGES = ("image/gif", "image/jpeg", "image/png", "image/webp")
PDF = "application/pdf"
MAX_BYTES = 32_000_000
_SIGNATURES = {
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff[\xc0-\xfe]"),
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    PDF: re.compile(rb"%PDF-\d"),
}
_PAGE = re.compile(rb"/Type\s*/Page\b")
_OBJECT_STREAM = re.compile(rb"/ObjStm\b.{0,300}?stream\r?\n", re.DOTALL)


def media_type_of(content: bytes | bytearray) -> str | None:
    """The type of an image or a PDF, by its first bytes."""
    return next((kind for kind, signature in _SIGNATURES.items() if signature.match(content)), None)


def _is_text_type(kind: str) -> bool:
    return kind.startswith("text/") or kind.endswith(("json", "xml", "yaml"))


@value_class
class Attachment:
    """One that no model could read is refused here, before it can enter a run and spoil every later request."""

    media_type: str
    data: str = field(repr=False)  # base64
    name: str = ""

    def __post_init__(self) -> None:
        kind = self.media_type.partition(";")[0].strip().lower()
        object.__setattr__(self, "media_type", kind)
        name = f"The attachment {self.name or 'without a name'!r}"
        is_text = _is_text_type(kind)
        if not (is_text or kind in (*IMAGES, PDF)):
            raise DefinitionError(f"{name} is {kind!r}. A model reads text, PDF, GIF, JPEG, PNG and WebP files.")
        if not isinstance(self.data, str) or len(self.data) > MAX_BYTES * 4 // 3:
            raise DefinitionError(f"{name} must be base64 text of at most {MAX_BYTES // 1_000_000} MB of content.")
        try:
            content = base64.b64decode(self.data, validate=True)
            if is_text:
                content.decode()
        except UnicodeDecodeError:
            raise DefinitionError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
        except ValueError:
            raise DefinitionError(f"{name} is not in base64. Attachment.read(path) encodes a file.") from None
        if not is_text:  # providers refuse a JPEG that is called a PNG
            object.__setattr__(self, "media_type", media_type_of(content) or kind)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Attachment:
        """A file: an image or a PDF, known by its first bytes, or else text in UTF-8, whatever its extension."""
        file = Path(path)
        with file.open("rb") as opened:
            content = opened.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise DefinitionError(f"The attachment {file.name!r} is over the limit of {MAX_BYTES // 1_000_000} MB.")
        kind = media_type_of(content) or mimetypes.guess_type(file)[0] or "text/plain"
        if kind not in _SIGNATURES and not _is_text_type(kind) and b"\0" not in content:
            kind = "text/plain"  # such as .sql, or .ts, which is also a kind of video
        return cls(kind, base64.b64encode(content).decode(), file.name)

    @cached_property
    def id(self) -> str:
        """A digest of the content."""
        return hashlib.sha256(self.data.encode()).hexdigest()[:24]

    @property
    def size(self) -> int:
        """The content's length in bytes."""
        return len(self.data) * 3 // 4 - self.data[-2:].count("=")

    @cached_property
    def pages(self) -> int:
        """About how many pages a PDF has. Anything else counts as one."""
        if self.media_type != PDF:
            return 1
        content, room = base64.b64decode(self.data), MAX_BYTES
        count = len(_PAGE.findall(content))
        for stream in _OBJECT_STREAM.finditer(content):  # where newer files keep their pages, compressed
            packed = content[stream.end() : stream.end() + 200_000]
            if (room := room - len(packed)) <= 0:
                break
            with suppress(zlib.error):
                objects = zlib.decompressobj().decompress(packed, room)
                count, room = count + len(_PAGE.findall(objects)), room - len(objects)
        return max(1, count)

    @property
    def is_text(self) -> bool:
        """Whether it is a text document, as opposed to an image or a PDF."""
        return self.media_type not in _SIGNATURES

    @property
    def text(self) -> str:
        """The content of one that is neither an image nor a PDF."""
        return base64.b64decode(self.data).decode("utf-8-sig")
