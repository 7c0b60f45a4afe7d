"""The policy report, for people who do not read code."""

import re
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from ...core.data.visible import visible
from ...core.errors import MissingExtra
from ...core.graph.checks import PROVED
from ...flows import checks as flow_checks
from ..charts.chart import Chart
from ..diagram import RunCounts, TooLargeToDraw, diagram_of, render
from ..findings import findings
from ..picture import Picture, picture_of
from ..policy import Policy
from ..proved import proved_of
from ..words import count, figure, listed, within
from ..worst_case import WorstCase, most_spent, worst_case
from . import claims, sections, stages
from .answers import answers
from .paths import WAYS, tag_ways
from .traffic import Tally, Traffic, traffic_of

__all__ = ["html_report", "markdown_report", "traffic_of"]

# All that Markdown or GitHub gives a meaning to: markup, links, mentions, issue numbers and lists.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$#!]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=\d)[.)](?= )")
_LINKS = re.compile(r"(?<=[@#])(?=\w)|(?<=:)(?=//)|(?<=www)(?=\.)", re.IGNORECASE)
_PAGE_HEIGHT, _LEAST_SCALE = 795, 0.65  # in points; and the scale at which a label prints at 6.5 points


@dataclass(frozen=True)
class _Chapter:
    """What is said of one agent: the one under review, or a sub-agent."""

    path: tuple[str, ...]
    policy: Policy
    worst: WorstCase  # of its budget alone
    tally: Tally | None

    @property
    def picture(self) -> Picture:
        picture = picture_of(self.policy.graph)
        tag_ways(picture, self.policy.graph)
        return picture

    def chart(self, counts: RunCounts | None = None) -> Picture | Chart:
        """Its flow alone, since each sub-agent has a chapter of its own."""
        assert self.policy.flow
        return diagram_of(self.policy.flow.outline, counts=counts)


def html_report(policy: Policy, traffic: Traffic | None = None) -> str:
    """One page that loads nothing and runs no script. Where it cannot be drawn, the graph is a table."""
    return _fill("report.html", policy, traffic, autoescape=True, finalize=_shown)


def markdown_report(policy: Policy, traffic: Traffic | None = None) -> str:
    """The policy report, as Markdown."""
    return _fill("report.md", policy, traffic, finalize=_markdown)


def _shown(value: Any) -> Any:
    return visible(value) if type(value) is str else value


def _markdown(value: Any) -> Any:
    if type(value) is not str:
        return value
    text = _MARKUP.sub(r"\\\g<0>", visible(" ".join(value.split("\n")).strip(" "), keep=""))
    return _LINKS.sub("<!---->", text)


def _svg(picture: Picture | Chart) -> tuple[Markup | None, str]:
    """The diagram, or else why there is none."""
    try:
        return Markup(render(picture, "svg").decode()), ""
    except (MissingExtra, TooLargeToDraw) as error:
        return None, str(error)


def _printing(svg: str) -> str:
    """The class of a diagram's figure. One that would be too small to read on one page is printed over several."""
    width, height = map(float, re.findall(r'viewBox="\S+ \S+ (\S+) (\S+)"', svg)[0])
    return "long" if height > max(_PAGE_HEIGHT / _LEAST_SCALE, width * 1.5) else "paged"


def _fill(template: str, policy: Policy, traffic: Traffic | None, **options: Any) -> str:
    worst, verdicts = worst_case(policy), proved_of(policy)
    chapters = [_Chapter(path, each, most_spent(each), (traffic or {}).get(path)) for path, each in policy.family()]
    environment = Environment(undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, **options)
    return environment.from_string(files(__name__).joinpath(template).read_text("utf-8")).render(
        chapters=chapters,
        policy=policy,
        worst=worst,
        findings=findings(policy, worst, verdicts),
        claims=claims.claims(policy, verdicts),
        assumptions=claims.ASSUMPTIONS,
        glossary=claims.glossary(policy),
        proved=PROVED,
        proved_of_flows=flow_checks.PROVED,
        ways=WAYS,
        style=Markup(files(__name__).joinpath("report.css").read_text("utf-8")),
        sections=sections,
        stages=stages,
        answers=answers,
        svg=_svg,
        printing=_printing,
        mermaid=lambda picture: Markup(render(picture, "mermaid").decode()),
        picture_of=picture_of,
        count=count,
        figure=figure,
        listed=listed,
        within=within,
    )
