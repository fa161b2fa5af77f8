"""The README's example runs, and the manual's links lead somewhere."""

import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_examples_run(capsys):
    names = {}
    (first,) = examples("README.md")
    exec(first, names)
    assert capsys.readouterr().out.strip() == first.rpartition("# ")[2].strip()
    exec(examples("docs/python.md")[-1], names)


def test_links():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {"", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)}

    links = [
        (page, (page.parent / file if file else page).resolve(), anchor)
        for page in PAGES
        for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text())
    ]
    assert [
        each for each in links if not each[1].exists() or (each[2] and each[2] not in anchors(each[1]))
    ] == []
    assert {target for page, target, _ in links if page == PAGES[0]} >= set(PAGES[1:])
