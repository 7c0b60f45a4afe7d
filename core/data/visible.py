"""Showing untrusted text to a person."""

import re
import unicodedata

# Letters and marks by category, yet drawn as nothing: fillers, the grapheme joiner and variation selectors.
_BLANK = {0x034F, 0x115F, 0x1160, 0x17B4, 0x17B5, 0x2800, 0x3164, 0xFFA0}
_BLANK |= {*range(0x180B, 0x1810), *range(0xFE00, 0xFE10), *range(0xE0100, 0xE01F0)}

_PICTURE = "[\u00a9\u00ae\u203c\u2049\u2122\u2139\u2194-\u27bf\u2934\u2935\u2b05-\u2b55\U0001f170-\U0001faff]"
# An emoji is spelled with at most one variation selector after each picture, and one joiner between two.
_EMOJI = re.compile(f"([0-9#*]\ufe0f\u20e3|{_PICTURE}\ufe0f?(?:\u200d{_PICTURE}\ufe0f?)*)")


def visible(text: str, keep: str = "\n") -> str:
    """The text with control, invisible and direction-changing characters spelled out, such as ⟨U+202E⟩."""
    if text.isascii() and text.isprintable():
        return text
    hidden = {
        ord(each): f"⟨U+{ord(each):04X}⟩"
        for each in set(text) - set(keep) - {" "}
        if unicodedata.category(each)[0] in "CZ" or ord(each) in _BLANK
    }
    if not hidden.keys() & {0xFE0F, 0x200D}:
        return text.translate(hidden)
    in_emoji = hidden | {0xFE0F: "\ufe0f", 0x200D: "\u200d"}
    return "".join(part.translate(in_emoji if n % 2 else hidden) for n, part in enumerate(_EMOJI.split(text)))
