"""Showing untrusted text to a person."""

import unicodedata

# Letters and marks by category, yet drawn as nothing: fillers, the grapheme joiner and variation selectors.
_BLANK = {0x034F, 0x115F, 0x1160, 0x17B4, 0x17B5, 0x2800, 0x3164, 0xFFA0}
_BLANK |= {*range(0x180B, 0x1810), *range(0xFE00, 0xFE10), *range(0xE0100, 0xE01F0)}


def visible(text: str, keep: str = "\n") -> str:
    """The text with control, invisible and direction-changing characters spelled out, such as ⟨U+202E⟩."""
    if text.isascii() and text.isprintable():
        return text
    hidden = {
        ord(each): f"⟨U+{ord(each):04X}⟩"
        for each in set(text) - set(keep) - {" "}
        if unicodedata.category(each)[0] in "CZ" or ord(each) in _BLANK
    }
    return text.translate(hidden)
