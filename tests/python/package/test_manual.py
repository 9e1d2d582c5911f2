import re

import pytest


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture
def pages(pytestconfig):
    root = pytestconfig.rootpath
    return [root / "README.md", *(root / "docs").rglob("*.md")]


def test_every_link_leads_somewhere_and_every_page_is_linked(pages):
    linked = set()
    for page in pages:
        for path, anchor in re.findall(r"\]\((?!http)([^)# ]*)#?([^) ]*)\)", page.read_text()):
            target = (page.parent / path).resolve() if path else page
            assert target.exists(), f"{page.name}: {path}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {path}#{anchor}"
            linked.add(target)
    assert set(pages[1:]) <= linked
