"""The command that checks a signed store or its export."""

import json
import sys
from collections import Counter
from dataclasses import asdict
from pathlib import Path

import click

from ... import audit as audits
from ...checkpointers import Sealed
from ...checkpointers.sealed.secrets import PUBLIC_PREFIX
from ...core.data.visible import visible
from ...core.errors import InterlockError
from .keys import key_option
from .loading import load_key, open_database
from .options import json_option
from .outputs import OUTPUT_FILE, format_of, write
from .terminal import count, print_json, say

_FORMATS = {".csv": "csv", ".json": "json"}
_SHOWN = 50


@click.command()
@click.argument("source")
@click.option("--public-key", metavar="TEXT|FILE", help="What `interlock keys public` printed.")
@click.option(
    "--head", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="From `interlock keys head`."
)
@key_option("The store's key, with which its writes can be listed. An export needs none.", required=False)
@click.option("--writes", "output", type=OUTPUT_FILE, help="List every write in this .csv or .json file.")
@json_option
def audit(
    source: str, public_key: str | None, head: Path | None, key: str | None, output: Path | None, as_json: bool
) -> None:
    """Check that a signed store, or its export, is unchanged.

    SOURCE is a SQLite file, a Postgres URL, or what `interlock export` printed. A finding exits with 1.
    """
    kind = output and format_of(output, _FORMATS)
    public_key, head_text = public_key and _public_key(public_key), _text(head) if head else None
    if "://" not in source and not _is_database(Path(source)):
        with open(source, encoding="utf-8", errors="replace") as lines:
            report = audits.audit(lines, public_key, head_text)
    elif key:
        report = audits.audit(Sealed(open_database(source), load_key(key)), public_key, head_text)
    elif output:
        raise click.UsageError("A store's writes are encrypted. To list them, add --key, or audit an export.")
    else:
        report = audits.audit(open_database(source), public_key, head_text)
    if as_json:
        print_json({"ok": report.ok, **asdict(report)})
    else:
        _tell(report)
    if output and report.ok:
        write(output, _listing(report.writes or [], kind == "csv"))
    elif output:
        click.echo("No list of writes was written, since it would not be whole.", err=True)
    sys.exit(0 if report.ok else 1)


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace")


def _public_key(given: str) -> str:
    """Anything that is not a file's name is passed on, to be refused without being shown: it may be a secret key."""
    is_file = not given.startswith(PUBLIC_PREFIX) and len(given) < 256 and Path(given).is_file()
    return _text(Path(given)) if is_file else given


def _is_database(path: Path) -> bool:
    if not path.exists():
        raise InterlockError(f"There is no file {path}.")
    if not path.is_file():  # such as a pipe, which can be read only once
        return False
    with path.open("rb") as file:
        return file.read(16) == b"SQLite format 3\0"


def _listing(writes: list[audits.Write], as_csv: bool) -> bytes:
    if as_csv:
        return audits.as_csv(writes).encode("utf-8-sig")  # without the mark, Excel guesses the encoding
    return json.dumps([asdict(each) for each in writes], indent=2).encode() + b"\n"


def _tell(report: audits.Report) -> None:
    checked = f"{count(report.runs, 'run')} of {report.entries:,} {'entry' if report.entries == 1 else 'entries'}"
    if report.ok:
        writes = "" if report.writes is None else f", with {count(len(report.writes), 'write')}"
        say(f"Verified {checked}{writes}.")
    else:
        say(f"The audit FAILED, with {count(len(report.findings), 'finding')}:")
        for finding in report.findings[:_SHOWN]:
            say(visible(finding, keep=""), "  - ")
        if len(report.findings) > _SHOWN:
            say("--json has the rest.", "  - ")
    causes = Counter(each.cause for each in report.erasures)
    told = {
        "erased": f"{count(causes['erased'], 'run')} erased on a principal's behalf",
        "deleted": f"{count(causes['deleted'], 'run')} deleted",
        "forgotten": f"memos of {count(causes['forgotten'], 'principal')} forgotten",
    }
    if causes:
        say(f"Removed with the key: {', '.join(told[each] for each in told if causes[each])}.")
    if report.ok and report.head:
        say(f"Nothing {'else ' if causes else ''}has been removed since the head of {report.head}.")
    elif report.ok:
        say("No --head was given, so a return to an earlier state would not show.")
