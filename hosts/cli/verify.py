"""The command that proves an agent's claims."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from pprint import pformat
from typing import TYPE_CHECKING

import click

from ...core.data.visible import visible
from ...core.errors import DefinitionError
from .options import agent_argument, json_option
from .outputs import DIAGRAMS, OUTPUT_FILE, format_of, write

if TYPE_CHECKING:
    from ...proofs import Verdict

_COLOURS = {"proved": "green", "broken": "red", "unknown": "yellow"}
_HEADER = '''"""Runs that broke a claim, from `interlock verify`. Each test fails until the agent is mended."""

from interlock.hosts.cli.loading import load_agent
from interlock.proofs import replay

AGENT = {spec!r}
'''
_TEST = """

def test_claim_{number}_is_not_broken():
    claim = {claim!r}
    script = {script}
    story = replay(load_agent(AGENT), claim, script)
    assert not story.is_broken, f"{{claim}}\\n{{story}}"
"""


@click.command()
@agent_argument
@json_option
@click.option("--seconds", type=click.FloatRange(0, 1e6, min_open=True), default=20, help="The limit for each claim.")
@click.option("--save", type=OUTPUT_FILE, help="Write the runs that break claims to this pytest file.")
@click.option("--draw", type=OUTPUT_FILE, help="Draw the first such run's path, as .svg, .png, .dot or .mmd.")
def verify(spec: str, as_json: bool, seconds: float, save: Path | None, draw: Path | None) -> None:
    """Prove the agent's claims, or show a run that breaks one. It exits with 0 only if all are proved."""
    from ... import proofs
    from .loading import load_agent

    format = format_of(draw, DIAGRAMS) if draw else ""
    agent = load_agent(spec)
    found = proofs.verify(agent, seconds=seconds, progress=_show_progress)
    if sys.stderr.isatty():
        click.echo("\r\x1b[K", err=True, nl=False)
    if as_json:
        click.echo(json.dumps(found.as_json(), indent=2))
    elif not found.claims:
        click.echo("The agent has no claims. Give some to compile(claims=[...]).")
    else:
        for each in found.claims:
            word, _, rest = visible(str(each)).partition(":")
            click.echo(f"{click.style(word, fg=_COLOURS[word], bold=True)}:{rest}")
    broken = {n: it for n, it in enumerate(found.claims, 1) if it.verdict == "broken" and it.story}
    if (save or draw) and not broken:
        click.echo("No run breaks a claim, so there is none to save or draw.", err=True)
    if save and broken:
        write(save, _tests(spec, list(broken.items())).encode())
    if draw and broken and (story := next(iter(broken.values())).story):
        from ...review import diagram

        write(draw, diagram.draw(agent, format, run=story.run))
    if vacuous := [each for each in found.claims if each.is_vacuous]:
        raise DefinitionError(vacuous[0].why)
    sys.exit(0 if found.ok else 1)


def _show_progress(number: int, count: int, claim: str) -> None:
    if sys.stderr.isatty():
        click.echo(f"\r\x1b[K[{number}/{count}] {visible(claim, keep=''):.60}", err=True, nl=False)
    elif count > 1 and not click.get_current_context().params["as_json"]:
        click.echo(f"Verifying claim {number} of {count}", err=True)


def _tests(spec: str, broken: Sequence[tuple[int, Verdict]]) -> str:
    tests = [
        _TEST.format(
            number=number,
            claim=each.claim,
            script=pformat(each.story.script, 1, 100, sort_dicts=False).replace("\n", "\n" + " " * 13),
        )
        for number, each in broken
        if each.story
    ]
    return _HEADER.format(spec=spec) + "".join(tests)
