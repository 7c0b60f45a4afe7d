"""Diagrams of the table that runs."""

import html
import re
import shutil
import textwrap
from collections.abc import Mapping

from ..core.errors import InterlockError, MissingExtra
from ..core.graph import Graph
from ..core.visible import visible
from .picture import Arrow, Box, Picture, picture_of
from .table import Route, edges_taken, table_of

__all__ = ["draw", "edges_taken", "inline_svg"]

MAX_DRAWN_EDGES = 1500  # Graphviz takes minutes over a dense graph much larger, and nobody could read it

_INK, _SLATE, _MUTED, _FAINT, _BLUE = "#0f172a", "#475569", "#94a3b8", "#cbd5e1", "#2563eb"
# A box's fill, border and text.
_BOXES = {
    "start": (_INK, _INK, "#ffffff"),
    "step": ("#f8fafc", _SLATE, _INK),
    "pause": ("#fffbeb", "#d97706", "#92400e"),
    "success": ("#f0fdf4", "#16a34a", "#166534"),
    "ending": ("#fef2f2", "#dc2626", "#991b1b"),
    "faded": ("#ffffff", _FAINT, _MUTED),
}
_TONES = {"plain": "#64748b", "faded": _FAINT, "taken": _BLUE, "added": "#16a34a", "removed": "#dc2626"}
_FONT = "Helvetica,Arial,sans-serif"


def draw(graph: Graph, format: str, *, taken: Mapping[Route, int] | None = None) -> bytes:
    """The graph as "svg", "png", "dot" or "mermaid". `taken` counts the edges to highlight, as `edges_taken` does."""
    return render(picture_of(table_of(graph), taken), format)


def inline_svg(graph: Graph, *, taken: Mapping[Route, int] | None = None) -> str:
    """An `<svg>` element that is safe to put in a page as it is, whatever the graph's names and sentences."""
    return svg_element(picture_of(table_of(graph), taken))


def render(picture: Picture, format: str) -> bytes:
    if format == "mermaid":
        return _mermaid(picture).encode()
    if format == "dot":
        return _dot(picture).encode()
    if format == "svg":
        return svg_element(picture).encode() + b"\n"
    if format == "png":
        return _graphviz(picture, "png")
    raise InterlockError(f"A diagram is svg, png, dot or mermaid, not {format!r}.")


def svg_element(picture: Picture) -> str:
    text = _graphviz(picture, "svg").decode()
    # Graphviz's comments and tooltips hold only our own ids, which mean nothing to a reader.
    text = re.sub(r"<!--.*?-->\n?|<title>.*?</title>\n?", "", text[text.index("<svg") :], flags=re.DOTALL)
    label = html.escape(f"Diagram of {visible(picture.name, keep='')}")
    return text.replace("<svg", f'<svg role="img" aria-label="{label}"', 1).strip()


def _graphviz(picture: Picture, format: str) -> bytes:
    if len(picture.arrows) > MAX_DRAWN_EDGES:
        raise InterlockError(
            f"{picture.name} has over {MAX_DRAWN_EDGES:,} edges, too many to lay out. Write it as .dot or .mmd instead."
        )
    source = _dot(picture, dpi=144 if format == "png" else 72)
    if shutil.which("dot"):
        import graphviz

        try:
            return bytes(graphviz.pipe("dot", format, source.encode(), quiet=True))
        except graphviz.CalledProcessError as error:
            cause = error.stderr.decode(errors="replace").strip()
            raise InterlockError(f"Graphviz could not draw {picture.name}: {cause}") from None
    try:
        import pygraphviz
    except ModuleNotFoundError:
        raise MissingExtra(
            f'Drawing {format.upper()} needs Graphviz\'s dot, or the "svg" extra: pip install "PATH_TO_INTERLOCK[svg]"'
        ) from None
    return bytes(pygraphviz.AGraph(string=source).draw(format=format, prog="dot"))


def _lines(text: str, width: int) -> list[str]:
    """Text as a person may safely see it, in lines. A very long text is cut, since it would swamp the picture."""
    shown = visible(text, keep="")
    return textwrap.wrap(shown, width, max_lines=12, placeholder=" …", break_on_hyphens=False) or [shown[:width]]


def _dot(picture: Picture, dpi: int = 72) -> str:
    import graphviz

    dot = graphviz.Digraph(
        graph_attr={"fontname": _FONT, "nodesep": "0.3", "ranksep": "0.22", "pad": "0.2", "dpi": str(dpi)},
        node_attr={"fontname": _FONT, "shape": "box", "style": "rounded,filled"},
        edge_attr={"fontname": _FONT, "arrowsize": "0.7"},
    )
    notes = "".join(_font(note, 110, 10, _SLATE, '<br align="left"/>') + '<br align="left"/>' for note in picture.notes)
    dot.attr(label=f"< <br/>{notes}>", labeljust="l")
    for box in picture.boxes:
        dot.node(box.id, **_dot_box(box))
    for arrow in picture.arrows:
        # A cycle is closed by an edge that points up, so that the main path always reads downwards.
        ends = (arrow.head.id, arrow.tail.id) if arrow.back else (arrow.tail.id, arrow.head.id)
        dot.edge(*ends, **_dot_arrow(arrow))
    return str(dot.source)


def _dot_text(text: str) -> str:
    # Graphviz reads entities and backslash escapes in every kind of label.
    return html.escape(text, quote=False).replace("\\", "\\\\")


def _font(text: str, width: int, size: int, colour: str, joint: str = "<br/>", bold: bool = False) -> str:
    body = joint.join(_dot_text(line) for line in _lines(text, width)) or " "
    return f'<font point-size="{size}" color="{colour}">{f"<b>{body}</b>" if bold else body}</font>'


def _dot_box(box: Box) -> dict[str, str]:
    fill, border, ink = _BOXES["faded" if box.faded else box.kind]
    step = box.kind == "step"
    size = 14 if step else 12
    label = "\\n".join(_dot_text(line) for line in _lines(box.name, 40))
    if box.caption:
        caption = _font(box.caption, 36 if step else 22, 11 if step else 10, _SLATE if ink == _INK else ink)
        rows = "".join(f"<tr><td>{cell}</td></tr>" for cell in (_font(box.name, 40, size, ink, bold=step), caption))
        label = f'<<table border="0" cellspacing="0" cellpadding="1">{rows}</table>>'
    return {
        **{"label": label, "id": box.id, "class": box.kind, "fontsize": str(size)},
        **{"fillcolor": fill, "color": border, "fontcolor": ink},
        **({"width": "2.7", "margin": "0.14,0.07"} if step else {"height": "0.34", "margin": "0.12,0.04"}),
        **({"style": "rounded,filled,dashed"} if box.kind == "pause" else {}),
        **({"group": "main"} if box.main else {}),
    }


def _dot_arrow(arrow: Arrow) -> dict[str, str]:
    plain, faded = arrow.tone == "plain", arrow.tone == "faded"
    colour = _INK if plain and arrow.main else _TONES[arrow.tone]
    ink = _MUTED if faded else _INK if plain else colour
    parts = []
    for outcome, guard in arrow.labels:
        parts.append(_font(outcome, 30, 11, ink, '<br align="left"/>'))
        parts += [_font(guard, 26, 10, _MUTED if faded else _SLATE, '<br align="left"/>')] if guard else []
    rows = "".join(f'<tr><td align="left" balign="left">{part}</td></tr>' for part in parts)
    return {
        **{
            "id": arrow.id,
            "color": colour,
            "weight": "50" if arrow.main else "1" if arrow.head.kind == "step" else "3",
        },
        **{"penwidth": "1" if faded or (plain and not arrow.main) else "2.2"},
        **({"label": f'<<table border="0" cellspacing="2" cellpadding="0">{rows}</table>>'} if rows else {}),
        **({"dir": "back"} if arrow.back else {}),
        **({"style": "dashed"} if arrow.tone == "removed" else {}),
    }


def _mermaid_text(*texts: str, width: int = 36) -> str:
    """Mermaid reads HTML, Markdown and its own syntax in a label, so all punctuation goes in as numbers."""
    lines = (line for text in texts if text for line in _lines(text, width))
    unsafe = re.compile(r"[^\w ,.?\x80-\U0010ffff]|(?<![^\W_])_|_(?![^\W_])|(?<=\d)\.")
    return '"' + "<br>".join(unsafe.sub(lambda found: f"#{ord(found[0])};", line) for line in lines) + '"'


def _mermaid(picture: Picture) -> str:
    lines = ["flowchart TD"]
    for box in picture.boxes:
        label = _mermaid_text(box.name, box.caption, width=40)
        shape = f"({label})" if box.kind == "step" else f"([{label}])"
        lines.append(f"{box.id}{shape}:::{'faded' if box.faded else box.kind}Box")
    for arrow in picture.arrows:
        label = f"|{_mermaid_text(*(text for pair in arrow.labels for text in pair))}|" if arrow.labels else ""
        lines.append(f"{arrow.tail.id} {'==>' if arrow.main else '-->'}{label} {arrow.head.id}")
    lines.append(f"notes[{_mermaid_text(*picture.notes, width=90)}]:::notesBox")
    lines.append(f"{[box for box in picture.boxes if box.main][-1].id} ~~~ notes")
    lines += [
        f"linkStyle {n} stroke:{_TONES[arrow.tone]}" for n, arrow in enumerate(picture.arrows) if arrow.tone != "plain"
    ]
    for kind, (fill, border, ink) in {**_BOXES, "notes": ("none", "none", _TONES["plain"])}.items():
        lines.append(f"classDef {kind}Box fill:{fill},stroke:{border},color:{ink}")
    return "\n    ".join(lines) + "\n"
