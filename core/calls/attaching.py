"""Takes the images and documents out of a tool's result, and leaves a small reference in the place of each.

Rules, `redact=`, the pages and the model's text all get the references. Only the journal and the model get the data.
"""

from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import lru_cache
from io import BytesIO
from typing import Any

from ..attachment import MAX_BYTES, Attachment, media_type_of
from ..data.convert import Unconvertible
from ..errors import DefinitionError

_FIELDS = {each.name for each in fields(Attachment)}
_DISPLAY_METHODS = ("_repr_png_", "_repr_jpeg_", "_repr_pdf_")  # IPython's protocol


class Found:
    """Collects the attachments of one result. Pass it to `plain` as `replace`."""

    def __init__(self) -> None:
        self.attachments: dict[str, Attachment] = {}

    def __call__(self, value: Any) -> Any:
        if (attachment := _as_attachment(value)) is None:
            return None
        about = {"name": attachment.name, "media_type": attachment.media_type}
        if attachment.is_text:  # as text it is searched, redacted and cut like the rest of a result
            return about | {"text": attachment.text}
        self.attachments.setdefault(attachment.id, attachment)
        return {"attachment": attachment.id, **about, "bytes": attachment.size}

    def entries(self, held: Mapping[str, Attachment]) -> Sequence[Mapping[str, str]]:
        """The attachments as `CallFinished` keeps them. One that the run already holds is only named."""
        return [
            {"id": key} if key in held else {"id": key, **{name: getattr(each, name) for name in sorted(_FIELDS)}}
            for key, each in self.attachments.items()
        ] or ()


def _as_attachment(value: Any) -> Attachment | None:
    if isinstance(value, Attachment):
        return value
    if type(value) is dict:  # pydantic has made one of a model's field
        with suppress(DefinitionError, AttributeError):
            return Attachment(**value) if value.keys() == _FIELDS else None
        return None
    kind: type = type(value)
    content = value if isinstance(value, bytes | bytearray) else _drawn(value) if _can_draw(kind) else None
    if content is None or not (media_type := media_type_of(content)):
        return None
    if len(content) > MAX_BYTES:
        raise Unconvertible(kind, f"it is a file of more than {MAX_BYTES // 1_000_000} MB")
    return Attachment(media_type, b64encode(content).decode())


@lru_cache(maxsize=1024)
def _can_draw(kind: type) -> bool:
    return any(hasattr(kind, method) for method in (*_DISPLAY_METHODS, "savefig"))


def _drawn(value: Any) -> bytes | None:
    """A display method gives bytes or base64, alone or with metadata, or None if it has no picture."""
    for method in _DISPLAY_METHODS:
        if hasattr(value, method):
            given = getattr(value, method)()
            if content := given[0] if isinstance(given, tuple) else given:
                return b64decode(content) if isinstance(content, str) else bytes(content)
    if hasattr(value, "savefig"):  # matplotlib's figures have no display method
        value.savefig(file := BytesIO(), format="png")
        return file.getvalue()
    return None
