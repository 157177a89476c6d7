"""Every example in the README and in docs/ runs."""

import re
from pathlib import Path

import pytest

import fol

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "docs"}
    for code in blocks(page, "python"):
        exec(compile(code, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "fol")], ids=lambda page: page.name)
def test_fol_examples_have_no_mistakes(page):
    for source in blocks(page, "fol"):
        assert fol.parse(source).warnings == ()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_stages_shown_are_the_printer_s():
    page, namespace = ROOT / "docs" / "compiler.md", {}
    exec(blocks(page, "python")[0], namespace)
    names = re.findall(r'`stages\["(\w+)"\]` is', page.read_text(encoding="utf-8"))
    assert names and blocks(page, "text") == [namespace["stages"][name] + "\n" for name in names]
