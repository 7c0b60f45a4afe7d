"""Draw the shipped flows and graphs, and the life of a call, again: `python diagrams/regenerate.py`."""

import hashlib
import re
from itertools import pairwise
from pathlib import Path
from typing import get_args

from interlock import graphs
from interlock.core.calls.lifecycle import MOVES, Phase
from interlock.examples import cancellation, insurance_claim, shopper
from interlock.flows import Flow
from interlock.review.charts.chart import Chart
from interlock.review.diagram import diagram_of, render
from interlock.review.picture import Arrow, Box, Picture

FOLDER = Path(__file__).parent
CAPTIONS = {
    "proposed": "It has no standing verdict",
    "judged": "The policy has not denied it",
    "waiting": "A person has been asked",
    "permitted": "It may run, with these arguments",
    "sent": "From here a write may have happened",
    "unknown": "An attempt gave no answer",
    "settled": "What became of it is known",
    "finished": "It has its one result",
}
PLAIN_WRITE = ("start", "proposed", "judged", "permitted", "sent", "finished")


def lifecycle() -> Picture:
    boxes = {"start": Box("start", "start", "", "start")}
    boxes |= {phase: Box(phase, phase, CAPTIONS[phase], "step") for phase in get_args(Phase)}
    labels: dict[tuple[str, str], list[str]] = {("start", "proposed"): []}
    for move in MOVES:
        for source in move.sources:
            found = labels.setdefault((source, move.target), [])
            found.append(f"or {move.trigger}" if found else move.trigger)
    arrows = [
        Arrow(
            f"e{n}",
            boxes[link[0]],
            boxes[link[1]],
            tone="plain",
            main=link in pairwise(PLAIN_WRITE),
            labels=dict.fromkeys(texts, "plain"),
        )
        for n, (link, texts) in enumerate(labels.items())
    ]
    notes = ["The heavy line is a write that needs no approval.", *(f"{it.trigger}: {it.when}." for it in MOVES)]
    return Picture("the life of a call", list(boxes.values()), [], arrows, notes)


def readme_flow() -> Flow:
    source = re.findall(r"```python\n(.*?)```", (FOLDER.parent / "README.md").read_text(encoding="utf-8"), re.DOTALL)[0]
    module: dict[str, Flow] = {}
    exec(source, module)
    return module["flow"]


def subjects() -> dict[Path, Picture | Chart]:
    drawn = {name: getattr(graphs, name)() for name in graphs.__all__}
    drawn |= {each.name: each for each in (readme_flow(), cancellation.flow, shopper.flow, insurance_claim.flow)}
    found = {FOLDER / f"{name}.svg": diagram_of(each) for name, each in drawn.items()}
    return found | {FOLDER / "call_lifecycle.svg": lifecycle()}


def stamp(picture: Picture | Chart) -> bytes:
    """Names what Graphviz is given, so that a test can tell a stale picture from one that another version drew."""
    return f"<!-- source {hashlib.sha256(render(picture, 'dot')).hexdigest()[:16]} -->".encode()


if __name__ == "__main__":
    drawn = {path: render(picture, "svg") + stamp(picture) + b"\n" for path, picture in subjects().items()}
    for old in set(FOLDER.rglob("*.svg")) - drawn.keys():
        old.unlink()
    for path, content in drawn.items():
        path.write_bytes(content)
