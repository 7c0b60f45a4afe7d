"""A picture as a Mermaid flowchart, which Mermaid lays out itself."""

import re

from .picture import PAINTS, TONES, Picture, wrapped

# Mermaid reads HTML, Markdown, links and its own syntax in a label, so most punctuation goes in as numbers.
_UNSAFE = re.compile(r"[^\w ,?.'()\x80-\U0010ffff]|(?<![^\W_])_|_(?![^\W_])|(?<=\d)[.)]|(?<=[wW]{3})\.")


def mermaid_source(picture: Picture) -> str:
    lines = ["flowchart TD"]
    for box in (*picture.column, *picture.stops):
        words = label(box.name, box.caption)
        lines.append(f"{box.id}({words if box.kind == 'step' else f'[{words}]'}):::{box.paint}Box")
    for arrow in picture.arrows:
        words = f"|{label(*arrow.labels)}|" if arrow.labels else ""
        lines.append(f"{arrow.tail.id} {'==>' if arrow.main else '-->'}{words} {arrow.head.id}")
    lines += [f"notes[{label(*picture.notes, width=100)}]:::notesBox", f"{picture.column[-1].id} ~~~ notes"]
    for n, arrow in enumerate(picture.arrows):
        lines += [f"linkStyle {n} stroke:{TONES[arrow.tone]}"] if arrow.tone != "plain" else []
    for kind, (fill, border, ink) in {**PAINTS, "notes": ("none", "none", TONES["plain"])}.items():
        lines.append(f"classDef {kind}Box fill:{fill},stroke:{border},color:{ink}")
    return "\n    ".join(lines) + "\n"


def label(*texts: str, width: int = 40) -> str:
    lines = (line for text in texts for line in wrapped(text, width))
    escaped = "<br>".join(_UNSAFE.sub(lambda found: f"#{ord(found[0])};", line) for line in lines)
    # Mermaid looks for a "direction TB" statement even inside quotes.
    return '"' + (escaped.replace("direction ", "direction#32;") or " ") + '"'
