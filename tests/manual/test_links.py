"""The links between Markdown pages, with anchors as GitHub makes them."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted(ROOT.glob("docs/**/*.md"))


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link that is not a URL."""
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for path, anchor in re.findall(r"\]\(([^)#:\s]*)(?:#([^)\s]*))?\)", text):
        yield (page.parent / path if path else page).resolve(), anchor


def broken_links(pages):
    return [
        f"{page.name}: {target.name}#{anchor}"
        for page in pages
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


def test_every_link_leads_somewhere():
    assert broken_links([*PAGES, ROOT / "README.md", ROOT / "CHANGELOG.md"]) == []


def test_a_missing_page_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# It's `a`\n```\n# b\n```\n[1](#its-a) [2](a.md#b) [3](c.md) [4](https://d)")
    assert broken_links([page]) == ["a.md: a.md#b", "a.md: c.md#"]


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    assert set(PAGES) - {target for target, _ in links(index)} == {index}
