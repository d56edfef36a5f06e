"""The operator's text, logo and terms of use, from the project's `site` folder."""

import hashlib
import html
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

from musterd.boinc.xml_text import escape
from musterd.errors import MusterdError
from musterd.project.folder import Project
from musterd.text_files import read_text

TERMS_FILE = "terms_of_use.txt"
MAX_TERMS_BYTES = 60_000
"""As they are sent. The Manager has room for 64 KB, and shows nothing of longer ones."""
MAX_ABOUT_BYTES = 100_000

_LOGOS = ("logo.svg", "logo.png", "logo.jpg", "logo.jpeg", "logo.webp", "logo.gif")
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")


def site_folder(project: Project) -> Path:
    return project.folder / "site"


def markdown_html(text: str) -> str:
    """HTML in it stays text."""
    rendered: str = _MARKDOWN.render(text)
    return rendered


@dataclass(frozen=True)
class SiteFiles:
    about_html: str
    terms: str
    logo: Path | None
    style: Path | None

    @classmethod
    def load(cls, project: Project) -> "SiteFiles":
        folder = site_folder(project)
        files = {path.name.lower(): path for path in folder.glob("*") if path.is_file()}
        about = read_text(files["about.md"], MAX_ABOUT_BYTES) if "about.md" in files else ""
        terms = read_text(files[TERMS_FILE]).strip() if TERMS_FILE in files else ""
        if len(escape(terms_html(terms))) > MAX_TERMS_BYTES:
            raise MusterdError(
                f"{files[TERMS_FILE]} comes to over {MAX_TERMS_BYTES:,} bytes as XML, more than clients show:"
                " shorten it"
            )
        logo = next((files[name] for name in _LOGOS if name in files), None)
        return cls(markdown_html(about), terms, logo, files.get("style.css"))


def terms_html(terms: str) -> str:
    return html.escape(terms, quote=False).replace("\n", "<br>")


def terms_version(terms: str) -> str:
    """Empty for no terms. Spacing makes no new version."""
    return terms and hashlib.sha256(" ".join(terms.split()).encode()).hexdigest()[:12]
