"""What BOINC's web site knew: users' and teams' details, the terms of use, news, and who was deleted."""

import html
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import lxml.html

from musterd.accounts.teams import MAX_DESCRIPTION, TYPES
from musterd.boinc.accounts import AccountError, clean_country, clean_url
from musterd.community.site_files import TERMS_FILE, check_terms
from musterd.importer.boinc_database import BoincDatabase, Row
from musterd.importer.report import Report
from musterd.importer.writer import Record
from musterd.text_files import read_text

_BBCODE = {
    r"\[url=[\"']?([^][\"<>]*?)[\"']?\]": r'<a href="\1">',
    r"\[(?:url|img)\]([^][\"<>]*)\[/(?:url|img)\]": r'<a href="\1">\1</a>',
    r"\[/url\]": "</a>",
    r"\[(/?[biu])\]": r"<\1>",
    r"\[\*\]": "• ",
    r"\[/?(?:list|size|color|quote|code|pre|s|sup)(?:=[^][]*)?\]": "",
}
_BREAK = re.compile(r"<br\s*/?>\n?|</(?:p|div|li|tr|h[1-6])>\n?", re.IGNORECASE)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]")
_EMPHASIS = ("b", "i", "u", "em", "strong")


def _parsed(text: str) -> lxml.html.HtmlElement:
    """BOINC's texts mix HTML and BBCode."""
    for pattern, replacement in _BBCODE.items():
        text = re.sub(pattern, replacement, text, flags=re.IGNORECASE)
    text = _BREAK.sub(lambda match: "\n" if match[0][1] != "/" else f"\n{match[0].strip()}", text)
    return lxml.html.document_fromstring(f"<body>{_CONTROL.sub('', text)}")


def _written(element: lxml.html.HtmlElement, as_html: bool) -> str:
    """Of all markup, only emphasis and links to the web stay."""
    if not isinstance(element.tag, str) or element.tag in ("script", "style"):
        return ""
    escape: Callable[[str], str] = html.escape if as_html else str
    children = (_written(child, as_html) + escape(child.tail or "") for child in element)
    inner, target = escape(element.text or "") + "".join(children), element.get("href", "")
    if element.tag == "a" and target.lower().startswith(("http://", "https://")):
        if as_html:
            return f'<a href="{escape(target)}">{inner}</a>'
        return inner if inner == target else f"{inner} ({target})"
    return f"<{element.tag}>{inner}</{element.tag}>" if as_html and element.tag in _EMPHASIS else inner


def plain_text(text: str) -> str:
    return text and _CONTROL.sub("", _written(_parsed(text), as_html=False)).strip()


def safe_html(text: str) -> str:
    inner = _CONTROL.sub("", _written(_parsed(text), as_html=True)).strip()
    return "<p>" + inner.replace("\n", "<br>") + "</p>"


def read_terms(folder: Path) -> str:
    """As plain text."""
    if not (path := folder / TERMS_FILE).is_file():
        return ""
    terms = read_text(path).strip()
    return check_terms(plain_text(terms) if _BREAK.search(terms) else terms, path)


def _place(row: Row, kind: str, report: Report) -> Record:
    place: Record = {"url": "", "country": ""}
    for name, clean in ("url", clean_url), ("country", clean_country):
        try:
            if (text := getattr(row, name)) not in ("", "None", "http://"):  # as its forms leave them
                place[name] = clean(text)
        except AccountError as error:
            report.leave_row(f"the {name} of {kind}", row.id, str(error))
    return place


def user_details(user: Row, report: Report) -> Record:
    return _place(user, "user", report) | {
        "postal_code": user.postal_code,
        "send_email": bool(user.send_email),
        "show_hosts": bool(user.show_hosts),
        "email_changed_at": float(getattr(user, "email_addr_change_time", 0)),  # older versions lack it
    }


def team_details(team: Row, report: Report) -> Record:
    description = plain_text(team.description)
    if len(description) > MAX_DESCRIPTION:
        report.leave_row("the description of team", team.id, f"it is cut to {MAX_DESCRIPTION:,} characters")
    return _place(team, "team", report) | {
        "founder_id": team.userid or None,
        "description": description[:MAX_DESCRIPTION],
        "type": team.type if 0 <= team.type < len(TYPES) else 0,
        "joinable": bool(getattr(team, "joinable", True)),
    }


def terms_consent(row: Row, version: str) -> Record:
    """BOINC does not record which text a user agreed to, so it counts as the present one."""
    return {
        "user_id": row.userid,
        "given": bool(row.consent_flag),
        "not_required": bool(row.consent_not_required),
        "terms": version,
        "recorded_at": row.consent_time,
        "source": f"BOINC: {row.source}",
    }


def site_tables(source: BoincDatabase, report: Report) -> Iterator[tuple[str, list[Record]]]:
    posts = source.news()
    report.imported["news items"] = len(posts)
    yield "news", [_news(post) for post in posts]
    for kind in "user", "host":
        yield "deletion", [{"kind": kind, **vars(row)} for row in source.deleted(kind)]


def _news(post: Row) -> Record:
    title = " ".join(plain_text(post.title).split())
    return {"posted_at": post.create_time, "title": title, "html": safe_html(post.content), "imported": True}
