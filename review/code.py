"""The fingerprint of someone's own code, as a snapshot keeps it."""

from collections.abc import Collection
from dataclasses import dataclass

from ..core.fingerprint import Fingerprint

_NUMBERS_KEPT = 12


@dataclass(frozen=True)
class Code:
    """Someone's own code. `digest` is None if its source cannot be read."""

    digest: str | None = None
    numbers: tuple[str, ...] = ()  # those that it holds or names, to show a reader which one changed


def code_of(*subjects: object, numbers: bool = True, keywords: Collection[str] = ()) -> Code:
    """`keywords` are the parameters that the code's caller passes by name."""
    reading = Fingerprint(*subjects, keywords=keywords, for_review=True).reading
    if not reading.from_source:
        return Code()
    return Code(reading.digest, reading.numbers if numbers and len(reading.numbers) <= _NUMBERS_KEPT else ())
