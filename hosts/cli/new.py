"""`interlock new`."""

import json
import shlex
import sys
from importlib import metadata, resources
from pathlib import Path
from string import Template
from urllib.parse import urlsplit

import click

from ...core.data.visible import visible
from ...core.errors import InterlockError
from ...core.principal import check_name
from .outputs import write

_TEMPLATES = {
    "agent.py": "agent.py.txt",
    "test_agent.py": "test_agent.py.txt",
    "README.md": "README.md.txt",
    "requirements.txt": "requirements.txt.txt",
    ".gitignore": "gitignore.txt",
    ".github/workflows/ci.yml": "ci.yml.txt",
}


@click.command()
@click.argument("folder", metavar="NAME", type=click.Path(file_okay=False, path_type=Path))
def new(folder: Path) -> None:
    """Write a small working project into the folder NAME: a flow, a rule, claims, a crash test and a CI step."""
    from ...review.policy import policy_of, snapshot
    from .loading import load_agent

    check_name("A project's name", name := folder.resolve().name)
    if taken := next((each for each in (*_TEMPLATES, "policy.json") if (folder / each).exists()), None):
        raise InterlockError(f"{folder / taken} exists, so nothing was written. Choose another name.")
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    values = {"name": json.dumps(name, ensure_ascii=False), "title": name, "python": python, "source": _source()}
    for path, template in _TEMPLATES.items():
        text = (resources.files(__package__) / "templates" / template).read_text(encoding="utf-8")
        write(folder / path, Template(text).substitute(values).encode())
    write(folder / "policy.json", snapshot(policy_of(load_agent(f"{folder / 'agent.py'}:agent"))).encode())
    click.echo(f"\nNext:\n  cd {visible(shlex.quote(str(folder)), keep='')}\n  python agent.py")


def _source() -> str:
    """Where this interlock was installed from, as pip takes it, without any user name or password."""
    origin = json.loads(metadata.distribution("interlock").read_text("direct_url.json") or "{}")
    if "url" not in origin:
        return "git+https://REPLACE-WITH-THE-URL"
    url = urlsplit(origin["url"])
    if url.scheme != "ssh":
        url = url._replace(netloc=url.netloc.rpartition("@")[2])
    if vcs := origin.get("vcs_info"):
        return f"{vcs['vcs']}+{url.geturl()}@{vcs['commit_id']}"
    return str(url.geturl())
