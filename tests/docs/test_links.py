"""Links between the Markdown files, and the paths that they and the source name, lead somewhere."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]


def files(suffix, *folders):
    return [path for folder in folders for path in (ROOT / folder).rglob(f"*{suffix}")]


PAGES = [*ROOT.glob("*.md"), *files(".md", "docs", "examples", "benchmarks", "sched", "tests")]


def parse(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors(page):
    """As GitHub makes them from headings."""
    tokens, seen = parse(page), Counter()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            title = "".join(part.content for part in tokens[index + 1].children)
            anchor = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def local_links(page):
    for token in parse(page):
        for part in token.children or ():
            link = urlsplit(part.attrs.get("href") or part.attrs.get("src") or "")
            if not link.scheme and (link.path or link.fragment):
                yield (page.parent / unquote(link.path)).resolve() if link.path else page, link.fragment


def broken_links(page):
    return [
        f"{page}: {target}#{anchor}"
        for target, anchor in local_links(page)
        if not target.exists() or (anchor and unquote(anchor) not in anchors(target))
    ]


def test_every_link_and_anchor_exists():
    assert [link for page in PAGES for link in broken_links(page)] == []


def test_a_missing_file_or_anchor_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# PBS's `files`\n[a](#pbss-files) [b](page.md) [c](#gone) ![d](gone.png) `[e](code.md)`")
    assert [link.rsplit("/")[-1] for link in broken_links(page)] == ["page.md#gone", "gone.png#"]


def test_the_index_lists_every_page():
    index = ROOT / "docs/README.md"
    assert set(files(".md", "docs")) - {index} - {target for target, _ in local_links(index)} == set()


def test_the_pages_that_the_source_names_exist():
    sources = [*files(".py", "sched", "benchmarks", "examples"), *files("", "examples/deploy")]
    named = {name for source in sources for name in re.findall(r"docs/[\w/-]+\.md", source.read_text())}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_source_files_that_the_pages_name_exist():
    named = {
        (page.name, name)
        for page in PAGES
        if page.name != "CHANGELOG.md"
        for name in re.findall(r"`(?:python )?(\w+/[\w/]+\.pyx?)\b", page.read_text())
    }
    assert named
    roots = (ROOT, ROOT / "sched/musterd", ROOT / "benchmarks")
    assert [(page, name) for page, name in named if not any((root / name).exists() for root in roots)] == []
