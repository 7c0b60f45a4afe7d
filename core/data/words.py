"""Splits text into the words by which it is searched."""

import re
import unicodedata

# Thai, Japanese and Chinese put no space between words, so each of their characters counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")


def words_in(text: str) -> list[str]:
    """Each different word, in order, without its case and accents."""
    folded = unicodedata.normalize("NFKD", text).casefold()
    if not folded.isascii():
        folded = "".join(char for char in folded if not unicodedata.category(char).startswith("M"))
    return list(dict.fromkeys(_WORD.findall(folded)))
