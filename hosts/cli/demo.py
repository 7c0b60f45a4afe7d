"""`interlock demo`."""

from __future__ import annotations

import ast
import logging
import sys
import tempfile
from collections.abc import Sequence
from importlib import import_module
from inspect import getsource, signature
from pathlib import Path
from types import ModuleType

import click

from ...core.conversation.model import Model
from ...core.errors import InterlockError, MissingExtra, log
from ...core.runs.run import Run
from ...examples import SCENARIOS
from ...examples.story import Check, Records, Story
from .telling import added, lines_of
from .terminal import Line, print_lines, print_table, say

_TOUR = ("cancellation", "refund", "one-bad-retry")
_MOST_LINES, _RESULT_CHARS = 40, 160
_FOR_THE_MODEL = ("notice", "recalled")  # in a flow, these only repeat what its steps did


@click.command()
@click.argument("name", required=False)
@click.option("--list", "listing", is_flag=True, help="Name the scenarios.")
@click.option(
    "--model", "model_name", metavar="PROVIDER:NAME", help="Use a hosted model: anthropic:NAME or openai:NAME."
)
@click.option("--base-url", metavar="URL", help="With --model: a compatible server, which is sent no key.")
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default="interlock-demo",
    show_default=True,
    help="The folder for diagrams.",
)
def demo(name: str | None, listing: bool, model_name: str | None, base_url: str | None, output: Path) -> None:
    """Watch an agent work. No key is needed.

    With no NAME: a flow that cancels a plan through a killed worker, and then two refunds. The exit status is 1 if a
    service's records are not as they should be.
    """
    if listing:
        return print_table([{"name": each, "what happens": summary} for each, summary in SCENARIOS.items()])
    if name is not None and name not in SCENARIOS:
        raise InterlockError(f"There is no scenario {name!r:.60}. There are: {', '.join(SCENARIOS)}.")
    names = [name] if name else _TOUR
    examples = {each: import_module(f"...examples.{each.replace('-', '_')}", __package__) for each in names}
    options = {"model": _hosted(model_name, base_url)} if model_name is not None else {}
    if base_url and not options:
        raise click.UsageError("--base-url goes with --model.")
    if options:
        examples = {each: it for each, it in examples.items() if "model" in signature(it.story).parameters}
    if not examples:
        raise InterlockError(f"{name} rests on a model's script, so it takes no --model.")

    # The faults that would be logged are staged, and the story tells of each.
    log.addHandler(quiet := logging.NullHandler())
    click.get_current_context().call_on_close(lambda: log.removeHandler(quiet))
    model = f"The model is {model_name}." if options else "The model is Scripted, so no key is needed."
    say(f"{model} The rest is real: the runtime, its SQLite journal, and HTTP services on 127.0.0.1.")
    for place, (each, example) in enumerate(examples.items()):
        click.secho(f"\n{each}: {SCENARIOS[each]}\n", bold=True)
        if hasattr(example, "flow"):
            _print_flow(example)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            run = _tell(example.story(Path(folder), **options))
        if place == 0:
            _draw(run, output / each)
    if name is None:
        say("\nMore scenarios: interlock demo --list")
    return None


def _hosted(name: str, base_url: str | None) -> Model:
    from ...models import Anthropic, OpenAI

    provider, _, model = name.partition(":")
    if provider not in ("anthropic", "openai") or not model:
        raise click.UsageError(f"--model takes anthropic:NAME or openai:NAME, not {name!r:.60}.")
    return Anthropic(model, base_url) if provider == "anthropic" else OpenAI(model, base_url)


def _print_flow(example: ModuleType) -> None:
    """Print the example's own `flow = Flow(...)`, with one stage or edge to a line."""
    source = getsource(example)
    calls = (each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.Call))
    flow = next(each for each in calls if getattr(each.func, "id", "") == "Flow")

    def on_one_line(node: ast.AST) -> str:
        text = " ".join((ast.get_source_segment(source, node) or "").split())
        return text.replace("( ", "(").replace(", )", ")").replace(" )", ")")

    say("flow = Flow(", " " * 4)
    for keyword in flow.keywords:
        if isinstance(keyword.value, ast.List):
            say(f"{keyword.arg}=[", " " * 6)
            for each in keyword.value.elts:
                kind, bracket, rest = on_one_line(each).partition("(")
                say(f"{rest},", " " * 8 + kind + bracket)
            say("],", " " * 6)
        else:
            say(f"{on_one_line(keyword)},", " " * 6)
    say(")", " " * 4)
    click.echo()


def _tell(story: Story) -> Run:
    """Print a story as it unfolds, and give its last run. It stops at the first check that fails."""
    run: Run | None = None
    told: Sequence[Line] = ()
    last: object = None
    for item in story:
        if last is not None and not (isinstance(item, Check) and isinstance(last, Check)):
            click.echo()
        if isinstance(last := item, Run):
            lines = [it for it in lines_of(last, _RESULT_CHARS) if not (last.stage and it.label in _FOR_THE_MODEL)]
            print_lines(_abridged(added(told if run and run.id == last.id else (), lines)))
            run, told = last, lines
        elif isinstance(item, Records):
            say(f"{item.title}:{'' if item.rows else ' nothing'}", "    ")
            if item.rows:
                print_table(item.rows, indent=4)
        elif isinstance(item, Check):
            say(item.claim, click.style("  ✓ ", fg="green") if item.holds else click.style("  ✗ FAILED: ", fg="red"))
            if not item.holds:
                story.close()
                sys.exit(1)
        else:
            say(str(item), "    ")
    assert run
    return run


def _abridged(lines: Sequence[Line]) -> Sequence[Line]:
    if len(lines) <= _MOST_LINES:
        return lines
    return [*lines[:5], Line("...", f"{len(lines) - 9:,} more lines"), *lines[-4:]]


def _draw(run: Run, stem: Path) -> None:
    from ...review.diagram import draw

    subject = getattr(run.state.agent.procedure, "flow", run.state.agent.graph)
    try:
        path, content = stem.with_suffix(".svg"), draw(subject, "svg", run=run)
    except MissingExtra:
        path, content = stem.with_suffix(".mmd"), draw(subject, "mermaid", run=run)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError:  # the demo may be run in any folder
        (path := Path(tempfile.mkdtemp(prefix="interlock-demo-")) / path.name).write_bytes(content)
    kind = "" if path.suffix == ".svg" else " (Mermaid; with Graphviz installed it is SVG)"
    click.echo()
    say(f"The path it took is drawn in {path}{kind}", "    ")
