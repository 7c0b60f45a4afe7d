"""The fingerprint of someone's own code, as a snapshot keeps it."""

from collections.abc import Collection
from dataclasses import dataclass
from types import FunctionType

from ..core.fingerprint.bindings import Bindings
from ..core.fingerprint.names import blocks
from ..core.fingerprint.reading import Fingerprint
from ..core.fingerprint.source import is_installed, module_of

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


def words_of(function: object) -> set[str]:
    """The texts and attribute names in a function, in what it names, and in its helpers."""
    words: set[str] = set()
    seen: set[FunctionType] = set()
    pending = [getattr(function, "__func__", function)]
    while pending:
        each = pending.pop()
        if isinstance(each, str):
            words.add(each)
        elif isinstance(each, tuple):
            pending += each
        elif isinstance(each, FunctionType) and each not in seen and not (seen and is_installed(module_of(each))):
            seen.add(each)
            bound = Bindings.of(each)
            words |= bound.words
            constants = (block.co_consts for block in blocks(each.__code__))
            pending += [*constants, *bound.globals.values(), *bound.enclosed.values(), each.__defaults__]
    return words
