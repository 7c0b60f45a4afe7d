"""Draw every shipped graph and example again: `python diagrams/regenerate.py`."""

import hashlib
import pkgutil
from importlib import import_module
from pathlib import Path

from interlock import Graph, examples, graphs
from interlock.review.diagram import draw

FOLDER = Path(__file__).parent


def subjects() -> dict[Path, Graph]:
    found = {FOLDER / f"{name}.svg": getattr(graphs, name)() for name in graphs.__all__}
    for module in pkgutil.iter_modules(examples.__path__):
        if agent := getattr(import_module(f"{examples.__name__}.{module.name}"), "agent", None):
            found[FOLDER / "examples" / f"{module.name}.svg"] = agent.graph
    return found


def stamp(graph: Graph) -> bytes:
    """Names what Graphviz is given, so that a test can tell a stale picture from one that another version drew."""
    return f"<!-- source {hashlib.sha256(draw(graph, 'dot')).hexdigest()[:16]} -->".encode()


if __name__ == "__main__":
    drawn = {path: draw(graph, "svg") + stamp(graph) + b"\n" for path, graph in subjects().items()}
    for old in set(FOLDER.rglob("*.svg")) - drawn.keys():
        old.unlink()
    for path, content in drawn.items():
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
