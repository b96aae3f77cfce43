import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("benchmarks/**/*.md")])


def tokens_of(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def anchors_of(page):
    """As GitHub makes them."""
    tokens = tokens_of(page)
    titles = (tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    inline = [child for token in tokens_of(page) for child in token.children or ()]
    for link in filter(None, (token.attrGet("href") or token.attrGet("src") for token in inline)):
        url = urlsplit(link)
        target = page.parent / url.path if url.path else page
        if not url.scheme and not (target.exists() and (not url.fragment or url.fragment in anchors_of(target))):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    assert list(broken_links(page)) == []


def test_a_missing_file_or_heading_is_noticed(tmp_path):
    (page := tmp_path / "page.md").write_text("# A `title`\n\n[a](#a-title) [b](page.md#other) ![c](gone.png)\n")
    assert list(broken_links(page)) == ["page.md#other", "gone.png"]


def test_every_path_of_the_repository_that_a_page_names_exists():
    named = {
        path for page in PAGES for path in re.findall(r"`((?:tests|tabletdb|benchmarks)/[\w./]*)`", page.read_text())
    }
    assert named and [path for path in sorted(named) if not (ROOT / path).exists()] == []


def test_a_reader_can_run_one_page_after_another_without_creating_a_table_twice():
    # Deployment begins with a cluster of its own.
    pages = [page for page in PAGES if page.name != "deployment.md"]
    code = "\n".join(token.content for page in pages for token in tokens_of(page) if token.tag == "code")
    created = re.findall(r'(?:create_table\("|^(?:\$ )?(?:tabletdb )?create )([\w-]+)', code, re.MULTILINE)
    assert "pages" in created and sorted(created) == sorted(set(created))
