"""The examples in the docs run, and their links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from anychip.cli import main
from anychip_sim.ascend.binding import FUNCTIONS
from anychip_sim.ascend.chips import CHIPS
from anychip_sim.ascend.rules import RULES
from anychip_sim.xilinx.rules import RULES as BOARD_RULES
from tests.helpers import ROOT, python, write_example_files

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if blocks(p, "python") or p.stem in ("cli", "bench")],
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


def test_links_lead_somewhere():
    for page in PAGES:
        for target, heading in re.findall(r"\]\(([\w./]+)#?([\w-]*)\)", page.read_text()):
            text = (page.parent / target).read_text().lower().replace(" ", "-")
            assert not heading or f"#-{heading}\n" in text, (page.name, target, heading)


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
