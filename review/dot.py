"""A picture in Graphviz's language, with every position given, so that each version of Graphviz draws it alike."""

import html
import math
from itertools import pairwise

from .layout import LINE, Frame, Layout, Point
from .picture import INK, MUTED, PAINTS, SLATE, TONES, Arrow, Box, Picture, wrapped

FONT = "Helvetica,Arial,sans-serif"
_CORNER, _TIP = 8, 7
_NOTE_LETTERS = 150


def dot_source(picture: Picture, dpi: int = 72) -> str:
    import graphviz

    layout = Layout(picture)
    dot = graphviz.Digraph(
        graph_attr={"layout": "nop2", "pad": "0.2", "dpi": str(dpi), "outputorder": "nodesfirst"},
        node_attr={"fontname": FONT, "shape": "box", "style": "rounded,filled", "fixedsize": "true", "margin": "0"},
        edge_attr={"fontname": FONT, "arrowsize": "0.65"},
    )
    for box, frame in layout.boxes.items():
        dot.node(box.id, **_place(frame), **_box(box, frame))
    for arrow in in_painting_order(picture):
        dot.edge(arrow.tail.id, arrow.head.id, pos=_spline(layout.paths[arrow]), **_arrow(arrow, layout.labels[arrow]))
    lines = [line for note in picture.notes for line in wrapped(note, _NOTE_LETTERS)]
    width, height = 5 * max(map(len, lines)), (LINE + 1) * len(lines)
    notes = Frame(layout.left + width / 2, layout.bottom + height / 2, width, height, [], lines)
    text = _table([_cell(line, 9.5, SLATE, "left") for line in lines], width)
    dot.node("notes", text, shape="plaintext", style="", **_place(notes))
    return str(dot.source)


def in_painting_order(picture: Picture) -> list[Arrow]:
    """Arrows share lanes, so those that matter most come last."""
    return sorted(picture.arrows, key=lambda each: (each.tone != "faded", len(each.tags), each.main))


def _point(x: float, y: float) -> str:
    return f"{x:.1f},{0 - y:.1f}"


def _place(frame: Frame) -> dict[str, str]:
    return {"pos": _point(frame.x, frame.y), "width": f"{frame.width / 72:.3f}", "height": f"{frame.height / 72:.3f}"}


def escaped(line: str) -> str:
    # Graphviz reads entities and backslash escapes in every kind of label.
    return html.escape(line, quote=False).replace("\\", "\\\\")


def _cell(line: str, size: float, colour: str, align: str = "center", bold: bool = False) -> str:
    text = f"<b>{escaped(line)}</b>" if bold else escaped(line)
    font = f'<font point-size="{size}" color="{colour}">{text}</font>'
    return f'<tr><td align="{align}" height="{math.ceil(size) + 2}">{font}</td></tr>'


def _table(cells: list[str], width: float = 0) -> str:
    return f'<<table border="0" cellspacing="0" cellpadding="0" width="{width:.0f}">{"".join(cells)}</table>>'


def _box(box: Box, frame: Frame) -> dict[str, str]:
    fill, border, ink = PAINTS[box.paint]
    step = box.kind == "step"
    size = 14 if step else 11
    label = "\\n".join(map(escaped, frame.title))
    if frame.lines:
        small = [_cell(line, 11 if step else 9, SLATE if ink == INK else ink) for line in frame.lines]
        label = _table([_cell(line, size, ink, bold=step) for line in frame.title] + small)
    return {
        "label": label,
        "id": box.id,
        "class": " ".join([box.kind, *sorted(box.tags)]),
        "fontsize": str(size),
        "fillcolor": fill,
        "color": border,
        "fontcolor": ink,
        **({"style": "rounded,filled,dashed"} if box.kind == "pause" else {}),
    }


def _arrow(arrow: Arrow, label: Frame) -> dict[str, str]:
    plain, faded = arrow.tone == "plain", arrow.tone == "faded"
    colour = INK if plain and arrow.main else TONES[arrow.tone]
    inks, align = {**TONES, "plain": INK, "faded": MUTED}, "left" if label.x > 0 else "right"
    cells = [_cell(line, 10, inks[tone], align) for line, tone in zip(label.lines, label.tones, strict=True)]
    text = _table(cells, label.width)
    return {
        "id": arrow.id,
        "color": colour,
        "penwidth": "1" if faded or (plain and not arrow.main) else "2",
        **({"label": text, "lp": _point(label.x, label.y)} if label.lines else {}),
        **({"class": " ".join(sorted(arrow.tags))} if arrow.tags else {}),
        **({"style": "dashed"} if arrow.tone == "removed" else {}),
    }


def _towards(start: Point, end: Point, distance: float) -> Point:
    share = min(distance / math.dist(start, end), 0.5)
    return start[0] + (end[0] - start[0]) * share, start[1] + (end[1] - start[1]) * share


def _spline(path: list[Point]) -> str:
    """Straight lines with rounded corners, as the Bézier curves that Graphviz takes, and room for the arrowhead."""
    points = [path[0]]
    for (before, corner), (_, after) in pairwise(pairwise(path)):
        entry = _towards(corner, before, _CORNER)
        points += [points[-1], entry, entry, corner, corner, _towards(corner, after, _CORNER)]
    end = _towards(path[-1], path[-2], _TIP + 1)
    points += [points[-1], end, end]
    return " ".join([f"e,{_point(*_towards(path[-1], path[-2], 1))}", *(_point(*each) for each in points)])
