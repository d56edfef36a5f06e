"""The operator's text, logo and terms of use, from the project's `site` folder."""

import hashlib
import html
import logging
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
FILE_SECONDS = 1.0

_PICTURES = (".svg", ".png", ".jpg", ".jpeg", ".webp", ".gif")
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")

log = logging.getLogger(__name__)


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
    pictures: dict[str, Path]
    """By their names in lower case."""

    @classmethod
    def load(cls, project: Project) -> "SiteFiles":
        folder = site_folder(project)
        files = {path.name.lower(): path for path in folder.glob("*") if path.is_file()}
        about = read_text(files["about.md"], MAX_ABOUT_BYTES) if "about.md" in files else ""
        path = files.get(TERMS_FILE)
        terms = check_terms(read_text(path).strip(), path) if path else ""
        pictures = {name: path for name, path in files.items() if name.endswith(_PICTURES)}
        logo = next((files[name] for end in _PICTURES if (name := f"logo{end}") in files), None)
        return cls(markdown_html(about), terms, logo, files.get("style.css"), pictures)


class SiteWatch:
    """A broken file is logged once, and the last good ones stay in force."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._files = SiteFiles("", "", None, None, {})
        self._checked_at = float("-inf")
        self._stamps: set[tuple[Path, int, int]] = set()

    def current(self, now: float) -> SiteFiles:
        if abs(now - self._checked_at) >= FILE_SECONDS:
            self._checked_at = now
            try:
                found = (
                    (path, path.stat()) for path in site_folder(self._project).glob("*") if path.is_file()
                )
                if (stamps := {(path, s.st_mtime_ns, s.st_size) for path, s in found}) != self._stamps:
                    self._stamps = stamps
                    self._files = SiteFiles.load(self._project)
            except (MusterdError, OSError) as error:
                log.error("%s; the pages stay as they were", error)
        return self._files


def check_terms(terms: str, path: Path) -> str:
    if len(escape(terms_html(terms))) > MAX_TERMS_BYTES:
        raise MusterdError(
            f"{path} comes to over {MAX_TERMS_BYTES:,} bytes as XML, more than clients show: shorten it"
        )
    return terms


def terms_html(terms: str) -> str:
    return html.escape(terms, quote=False).replace("\n", "<br>")


def terms_version(terms: str) -> str:
    """Empty for no terms. Spacing makes no new version."""
    return terms and hashlib.sha256(" ".join(terms.split()).encode()).hexdigest()[:12]
