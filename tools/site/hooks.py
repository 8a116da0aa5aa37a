"""MkDocs hooks, which make a page that was written for GitHub work in the site too.

A file outside docs/ that a page links to becomes a page under `repository/`, so MkDocs checks those
links and their anchors like any other.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

# Code is matched first, so that what looks like a link inside it is left alone.
_LINK = re.compile(r"(?P<ticks>`+).*?(?P=ticks)|\]\((?P<path>[^\s():#]+)(?=[)#])", re.DOTALL)
_PICTURES = (".jpg", ".png", ".svg")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    docs = Path(config.docs_dir)
    pending = [(file, docs / file.src_uri) for file in files.documentation_pages()]

    def move(target: Path) -> str:
        """The target's place in the site, which gains it if it is outside docs/."""
        if target.is_dir() and (target / "README.md").is_file():
            target /= "README.md"
        if target.is_relative_to(docs):
            return target.relative_to(docs).as_posix()
        name = Path(os.path.relpath(target, docs.parent)).as_posix()
        is_whole = target.suffix in (".md", *_PICTURES)
        # MkDocs would hide a name that starts with a dot.
        uri = f"repository/{name}".replace("/.", "/_") + ("" if is_whole else ".md")
        if target.exists() and target.is_relative_to(docs.parent) and uri not in files.src_uris:
            content = target.read_bytes() if is_whole else _as_page(target, name)
            file = File.generated(config, uri, content=content, inclusion=InclusionLevel.NOT_IN_NAV)
            files.append(file)
            if target.suffix == ".md":
                pending.append((file, target))
        return uri

    while pending:
        file, source = pending.pop()
        file.content_string = _with_moved_links(file, source, move)
    return files


def _with_moved_links(file: File, source: Path, move: Callable[[Path], str]) -> str:
    def replace(match: re.Match[str]) -> str:
        if not match["path"]:
            return match[0]
        uri = move(Path(os.path.normpath(source.parent / match["path"])))
        return "](" + os.path.relpath(uri, Path(file.src_uri).parent)

    return _LINK.sub(replace, source.read_text(encoding="utf-8"))


def _as_page(target: Path, name: str) -> str:
    """A source file's text, or a folder's list of files."""
    if target.is_dir():
        names = sorted(path.name for path in target.iterdir() if path.name != "__pycache__")
        body = "".join(f"- `{each}`\n" for each in names)
    else:
        body = f"````{target.suffix[1:]}\n{target.read_text(encoding='utf-8')}````\n"
    return f"---\nsearch:\n  exclude: true\n---\n\n# `{name}`\n\n{body}"
