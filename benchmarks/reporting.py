"""How the benchmarks of docs/speed.md take their options, and print or publish their tables."""

import argparse
import os
import platform
import re
import sqlite3
import statistics
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def options(description, names):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"run only these, of: {', '.join(names)}")
    parser.add_argument("--quick", action="store_true", help="less work and rougher figures")
    parser.add_argument("--write", action="store_true", help="put the tables in docs/speed.md")
    given = parser.parse_args()
    if unknown := [name for name in given.names if name not in names]:
        parser.error(f"there is no {unknown[0]}; choose from {', '.join(names)}")
    if given.write and (given.quick or given.names):
        parser.error("--write takes a whole run, with no names and no --quick")
    given.names = given.names or list(names)
    return given


def figure(value):
    """Three significant digits, or a whole number."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def spread(samples):
    """The median, and half the range between the quartiles as a share of it."""
    if len(samples) == 1:
        return figure(samples[0])
    low, median, high = statistics.quantiles(samples, method="inclusive")
    return f"{figure(median)} ±{(high - low) / 2 / median:.0%}"


def table(head, rows):
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [head, ["---"] * len(head), *rows])


def machine():
    about = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", about.read_text()) if about.exists() else None
    return (
        f"{os.cpu_count()} cores of {named[1] if named else platform.machine()}, {platform.system()}, "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, "
        f"load average {os.getloadavg()[1]:.1f} over the last five minutes"
    )


def publish(section, parts, write):
    """Print the parts, and with `write` put them between the section's two marks in docs/speed.md."""
    text = "\n\n".join([*parts, f"Measured on {machine()}."])
    print(f"\n{text}")
    if write:
        page, start, end = DOCS / "speed.md", f"<!-- {section} -->", f"<!-- /{section} -->"
        before, rest = page.read_text(encoding="utf-8").split(start)
        page.write_text(f"{before}{start}\n{text}\n{end}{rest.split(end)[1]}", encoding="utf-8")
