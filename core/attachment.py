"""An image or a document that comes with the user's words."""

from __future__ import annotations

import base64
import mimetypes
import os
from dataclasses import field
from pathlib import Path

from .data.value_class import value_class
from .errors import DefinitionError

IMAGES = ("image/gif", "image/jpeg", "image/png", "image/webp")
PDF = "application/pdf"
MAX_BYTES = 32_000_000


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
        is_text = kind.startswith("text/") or kind.endswith(("json", "xml", "yaml"))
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

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Attachment:
        """A file, whose extension gives its type."""
        file = Path(path)
        return cls(
            mimetypes.guess_type(file)[0] or file.suffix, base64.b64encode(file.read_bytes()).decode(), file.name
        )

    @property
    def text(self) -> str:
        """The content of one that is neither an image nor a PDF."""
        return base64.b64decode(self.data).decode("utf-8-sig")
