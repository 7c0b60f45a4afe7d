"""Builds the manual as a site. A broken link, a public name with no docstring or a load from another host fails it.

The pages are written to be read in the repository. This copies them into a folder for Sphinx, with each link made to
work there, and adds the navigation from docs/index.md, the reference, and a page for each source file that is linked.
"""

import argparse
import inspect
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType

import public
from sphinx.cmd.build import main as sphinx

HERE = Path(__file__).resolve().parent
COMMANDS = "\n```{eval-rst}\n.. click:: interlock.hosts.cli:main\n   :prog: interlock\n   :nested: full\n```\n"
PICTURES = {".png", ".svg"}
# Code is matched too, so that nothing inside it is taken for a link.
LINK = re.compile(r'^```.*?^```$|`[^`\n]*`|(?P<before>\]\(|src=")(?!\w+:|#)(?P<target>[^)"#\s]+)', re.DOTALL | re.M)
REMOTE = re.compile(r'<(?:\w+ [^>]*?\bsrc|link [^>]*?\bhref)="((?:https?:)?//[^"]+)')


class Sources:
    """The folder that Sphinx reads. docs/ is its top, and the rest of the repository is under repository/."""

    def __init__(self, root: Path, folder: Path, texts: Mapping[Path, str]) -> None:
        self.root, self.docs, self.folder = root, root / "docs", folder
        self.texts = texts  # the pages of docs/, with what the site adds to them
        self.places: dict[Path, Path] = {}
        self.broken: list[str] = []

    def add(self, path: Path) -> Path:
        """Copy a file and all that it links, and give its place."""
        if path in self.places:
            return self.places[path]
        inside = path.is_relative_to(self.docs)
        place = self.folder / (path.relative_to(self.docs) if inside else "repository" / path.relative_to(self.root))
        if path.suffix not in {".md", *PICTURES}:
            place = place.with_name(f"{place.name}.md")
        self.places[path] = place
        place.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix in PICTURES:
            shutil.copyfile(path, place)
            return place
        text = LINK.sub(lambda link: self._relink(link, path), self.texts.get(path) or self._page(path))
        unsearched = "" if path.suffix == ".md" else "nosearch: true\n"
        front = "" if inside and not unsearched else f"---\norphan: true\n{unsearched}---\n"
        write(place, front + text)
        return place

    def _page(self, path: Path) -> str:
        title = f"# `{path.relative_to(self.root).as_posix()}`\n\n"
        if path.is_dir():
            files = sorted(each.name for each in path.iterdir() if each.suffix in {".py", ".md", *PICTURES})
            return title + "".join(f"- [`{name}`]({name})\n" for name in files)
        text = path.read_text(encoding="utf-8")
        if path.suffix == ".md":
            return text
        return f"{title}````````{'python' if path.suffix == '.py' else 'text'}\n{text.rstrip()}\n````````\n"

    def _relink(self, link: re.Match[str], page: Path) -> str:
        if not link["target"] or not (page.is_dir() or page.suffix == ".md"):
            return link[0]
        if link["target"].startswith("/"):  # a page that `reference` wrote
            return link[0]
        target = ((page if page.is_dir() else page.parent) / link["target"]).resolve()
        if not (target.exists() and target.is_relative_to(self.root)):
            self.broken.append(f"{page.relative_to(self.root)} links to {link['target']}, which does not exist.")
            return link[0]
        return link["before"] + Path(os.path.relpath(self.add(target), self.places[page].parent)).as_posix()


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def toctree(pages: Sequence[str], caption: str = "") -> str:
    options = f":caption: {caption}\n" if caption else ""
    return "\n```{toctree}\n:hidden:\n" + options + "\n" + "".join(f"{page}\n" for page in pages) + "```\n"


def navigation(index: str) -> Iterator[str]:
    """A part of the sidebar for each heading of the index that has a table, whose first column links the pages."""
    for section in re.split(r"^#+ ", index, flags=re.MULTILINE):
        if rows := re.findall(r"^\| \[([^]]+)\]\((\w[\w/-]*)\.md\)", section, re.MULTILINE):
            yield toctree([f"{title} <{page}>" for title, page in rows], caption=section.splitlines()[0])


def reference(module: ModuleType, protocols: Sequence[type], homes: dict[int, str]) -> Iterator[str]:
    """The directives that document a module. `homes` says where each export so far is documented, by its `id`."""
    yield f"{module.__name__}\n{'=' * len(module.__name__)}\n\n.. automodule:: {module.__name__}"
    for name in sorted(public.names(module), key=str.lower):
        value, full_name = getattr(module, name), f"{module.__name__}.{name}"
        if (home := homes.setdefault(id(value), full_name)) != full_name:
            yield f".. py:data:: {name}\n\n   The same as :py:obj:`{home}`."
        elif inspect.isclass(value):
            if value.__name__ == name:
                yield f".. auto{'exception' if issubclass(value, Exception) else 'class'}:: {name}"
            else:  # autodoc would say no more than that it is an alias
                yield f".. py:class:: {name}\n\n" + textwrap.indent(inspect.getdoc(value) or "", "   ")
            yield from (textwrap.indent(each, "   ") for each in _inside(full_name, value, protocols))
        elif inspect.isroutine(value):
            yield f".. autofunction:: {name}"
        else:
            yield f".. py:data:: {name}\n\n" + textwrap.indent(public.docstring(module, name) or "", "   ")
            shown = re.sub(r"\b(?:typing|interlock[\w.]*)\.", "", repr(value))
            yield "   .. code-block:: text\n\n" + textwrap.indent(textwrap.fill(shown, 80), " " * 6)


def _inside(full_name: str, cls: type, protocols: Sequence[type]) -> Iterator[str]:
    module, _, name = full_name.rpartition(".")
    for field, (annotation, comment) in public.fields(cls).items():
        yield f".. py:attribute:: {field}\n   :annotation: : {annotation}\n\n   {comment}"
    for member in public.members(cls):
        yield f".. auto{'method' if callable(getattr(cls, member)) else 'property'}:: {module}::{name}.{member}"
        if not public.member_docstring(cls, member):
            yield textwrap.indent(public.promised(cls, member, protocols) or "", "   ")


def build(root: Path, output: Path) -> list[str]:
    """Write the site into `output`/site, and give what is wrong with it."""
    for old in "sources", "doctrees", "site":
        shutil.rmtree(output / old, ignore_errors=True)
    docs, folder = root / "docs", output / "sources"
    index, table = docs / "index.md", docs / "reference" / "python.md"
    texts = {page: page.read_text(encoding="utf-8") for page in sorted(docs.rglob("*.md"))}

    names = public.MODULE_LINK.findall(texts[table])
    modules = [import_module(name) for name in names]
    protocols, homes = public.protocols(modules), {}
    for module in modules:
        write(folder / "reference" / f"{module.__name__}.rst", "\n\n".join(reference(module, protocols, homes)) + "\n")
    texts[table] = public.MODULE_LINK.sub(r"| [`\1`](/reference/\1.rst)", texts[table]) + toctree(names)
    texts[index] += "".join(navigation(texts[index]))
    if (commands := docs / "reference" / "commands.md") in texts:
        texts[commands] += COMMANDS

    sources = Sources(root, folder, texts)
    for page in texts:
        sources.add(page)
    faults = sources.broken + [f"{name} has no docstring." for name in public.undocumented(modules)]
    folders = [str(folder), str(output / "site"), "--doctree-dir", str(output / "doctrees")]
    if sphinx([*folders, "--conf-dir", str(HERE), "--fail-on-warning", "--quiet"]):
        faults.append("Sphinx gave the warnings above.")
    pages = sorted((output / "site").rglob("*.html"))
    loads = [(page.name, url) for page in pages for url in REMOTE.findall(page.read_text(encoding="utf-8"))]
    return faults + [f"{page} loads {url} from another host." for page, url in loads]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, default=HERE.parent.parent, help="the repository")
    parser.add_argument("--output", type=Path, default=Path("build/docs"), help="the site goes into its folder site/")
    options = parser.parse_args()
    if faults := build(options.root.resolve(), options.output.resolve()):
        sys.exit("\n".join(faults))
    print(f"Open {options.output / 'site' / 'index.html'}")
