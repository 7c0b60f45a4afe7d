"""Turns text into search terms, in the same way for every store."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable

from ..core.storage import Memo

# Thai, Japanese and Chinese put no space between words, so each of their characters counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"


def terms(owner: str, text: str) -> list[str]:
    """One term for each different word, whatever its case and accents.

    A term is a digest of the owner and the word. So no text can be read as query syntax, and a search
    never walks through other owners' memos.
    """
    folded = unicodedata.normalize("NFKD", text).casefold()
    bare = "".join(char for char in folded if not unicodedata.category(char).startswith("M"))
    words = dict.fromkeys(re.findall(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+", bare))
    return [hashlib.blake2b(f"{word} {owner}".encode(), digest_size=8).hexdigest() for word in words]


def best_first(wanted: Iterable[str], memos: Iterable[tuple[Memo, Iterable[str]]]) -> list[Memo]:
    """Of memos paired with their terms, those that have a wanted term: the most shared first, then the newest."""
    query = frozenset(wanted)
    scored = [(len(query.intersection(has)), memo) for memo, has in memos]
    scored.sort(key=lambda pair: (pair[0], pair[1].at, pair[1].id), reverse=True)
    return [memo for shared, memo in scored if shared]
