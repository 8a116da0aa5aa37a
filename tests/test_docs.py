"""The examples in the docs run, and their links lead somewhere."""

import configparser
import re
import shlex
import subprocess
from collections import Counter
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

from anychip.cli import main
from anychip_sim.ascend.binding import FUNCTIONS
from anychip_sim.ascend.chips import CHIPS
from anychip_sim.ascend.rules import RULES
from anychip_sim.xilinx.rules import RULES as BOARD_RULES
from tests.helpers import ROOT, python, write_example_files
from tests.test_tutorials import TUTORIALS, same_lines

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])
README = ROOT / "README.md"
# The others use real models, and have slow tests of their own.
ON_STAND_INS = [page for page in PAGES if page not in (README, *TUTORIALS)]
MARKDOWN = MarkdownIt().enable("table")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [p for p in ON_STAND_INS if blocks(p, "python") or p.stem in ("cli", "bench")],
    ids=lambda p: p.name,
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_example_files()
    for code in blocks(page, "python"):
        Path("example.py").write_text(code)
        done = python(*("-m", "pytest") * ("def test_" in code), "example.py")
        assert done.returncode == 0, done.stdout + done.stderr
    for line in re.findall(r"^anychip (.*)", "".join(blocks(page, "sh")), re.MULTILINE):
        result = CliRunner().invoke(main, shlex.split(line))
        assert result.exit_code == 0, result.output


@pytest.mark.slow
def test_the_readmes_example_prints_what_it_shows(tmp_path):
    (code,), (shown,) = blocks(README, "python"), blocks(README, "text")
    done = python("-c", code, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert same_lines(shown.splitlines(), done.stdout.splitlines()), done.stdout
    assert (tmp_path / "found.jpg").exists()


def anchors(page):
    """As GitHub makes them. A heading that is repeated gains -1, -2 and so on."""
    seen = Counter()
    for opening, heading in pairwise(MARKDOWN.parse(page.read_text())):
        if opening.type == "heading_open":
            text = "".join(part.content for part in heading.children).lower()
            anchor = re.sub(r"[^\w\- ]", "", text).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def broken_links(page):
    parts = [part for token in MARKDOWN.parse(page.read_text()) for part in token.children or ()]
    for link in filter(None, (part.attrGet("href") or part.attrGet("src") for part in parts)):
        url = urlsplit(link)
        target = page.parent / unquote(url.path) if url.path else page
        if url.scheme:
            continue
        if not target.exists() or (url.fragment and unquote(url.fragment) not in anchors(target)):
            yield link


def test_links_lead_somewhere():
    """On GitHub, that is. `make docs` checks them in the site."""
    assert [f"{page.name}: {link}" for page in PAGES for link in broken_links(page)] == []


def test_a_broken_link_would_be_found(tmp_path):
    (tmp_path / "a-b.md").write_text("# `C++` and DETR's size\n## Two\n## Two\n```\n# Code\n```\n")
    good = ["a-b.md", "a-b.md#c-and-detrs-size", "a-b.md#two-1", "#here"]
    bad = ["a-c.md", "a-b.md#size", "a-b.md#two-2", "a-b.md#code", "#there"]
    page = tmp_path / "page.md"
    page.write_text("# Here\n" + " ".join(f"[text]({link})" for link in good + bad) + "![](x.png)")
    assert list(broken_links(page)) == [*bad, "x.png"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("link", "is_sound"),
    [
        ("../README.md#c-and-more", True),
        ("../code/a.py", True),
        ("absent.md", False),
        ("#absent", False),
        ("../code/absent.py", False),
        ("../README.md#absent", False),
    ],
)
def test_the_site_is_built_only_if_its_links_are_sound(link, is_sound, tmp_path):
    if not (ROOT / ".venv-docs/installed").exists():
        pytest.skip("needs the environment that `make docs` makes")
    (tmp_path / "tools").symlink_to(ROOT / "tools")
    files = {
        "mkdocs.yml": (ROOT / "mkdocs.yml").read_text().partition("\nnav:")[0],
        "README.md": "# C++ and more\n[Back](docs/index.md#home)\n",
        "code/a.py": "print('[not](a-link.md)')\n",
        "docs/index.md": f"# Home\n[A link]({link})\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    command = [ROOT / ".venv-docs/bin/mkdocs", "build"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode == 0, "absent" not in done.stderr) == (is_sound, is_sound), done.stderr


def test_the_install_page_has_every_extra():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    listed = re.findall(r"^\| `([\w-]+)` \|", (ROOT / "docs/install.md").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(config["options.extras_require"])


def test_the_simulators_manual_lists_its_rules_and_calls():
    text = (ROOT / "docs" / "chips" / "ascend-simulator.md").read_text()
    for rule in RULES.values():
        chips = "all" if rule.assumed else ", ".join(c.family for c in CHIPS if rule in c.assumed)
        assert f"| `{rule.id}` | {rule.text} | {chips}".strip() + " |" in text
    rows = re.findall(r"^\| `acl\.([\w.]*)` \| (.*) \|$", text, re.MULTILINE)
    assert {prefix + name for prefix, row in rows for name in row.split(", ")} == FUNCTIONS.keys()


def test_the_xilinx_simulators_manual_lists_its_rules():
    text = (ROOT / "docs" / "chips" / "xilinx-simulator.md").read_text()
    for rule in BOARD_RULES.values():
        assert f"| `{rule.id}` | {rule.text} |" in text
