import re
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest
from support.manual import PAGES, ROOT, inline, tokens


def anchors(path):
    """As GitHub makes them."""
    found = []
    for token, words in pairwise(tokens(path)):
        if token.type == "heading_open":
            name = re.sub(r"[^\w -]", "", "".join(child.content for child in words.children)).lower().replace(" ", "-")
            found.append(f"{name}-{count}" if (count := found.count(name)) else name)
    return found


def links(page):
    """The file and anchor of each that stays in the project."""
    found = [each.attrs["href"] for each in inline(page, "link_open")] + [e.attrs["src"] for e in inline(page, "image")]
    for link in (link for link in map(urlsplit, found) if not link.scheme):
        path = (ROOT / page).parent / unquote(link.path) if link.path else ROOT / page
        yield path.resolve(), unquote(link.fragment)


@pytest.mark.parametrize("page", [*PAGES, "AGENTS.md", "CHANGELOG.md"])
def test_each_link_and_anchor_leads_somewhere(page):
    lost = [(path, name) for path, name in links(page) if not path.exists() or (name and name not in anchors(path))]
    assert lost == []


def test_the_readme_lists_every_page():
    assert set((ROOT / "docs").resolve().glob("*.md")) - {path for path, _ in links("README.md")} == set()
