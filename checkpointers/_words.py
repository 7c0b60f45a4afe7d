"""Turns text into search terms, in the same way for every store."""

import hashlib
import re
import unicodedata
from itertools import islice

MEMO_WORDS = 30_000  # a tsvector holds at most 1 MB
QUERY_WORDS = 1_000

# Thai, Japanese and Chinese put no space between words, so each of their characters counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"


def terms(owner: str, text: str, limit: int) -> list[str]:
    """One term for each different word, whatever its case and accents.

    A term is a digest of the owner and the word. So no text can be read as query syntax, and a search
    never walks through other owners' memos.
    """
    folded = unicodedata.normalize("NFKD", text).casefold()
    bare = "".join(char for char in folded if not unicodedata.category(char).startswith("M"))
    words = dict.fromkeys(re.findall(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+", bare))
    return [hashlib.blake2b(f"{word} {owner}".encode(), digest_size=8).hexdigest() for word in islice(words, limit)]
