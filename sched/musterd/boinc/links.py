"""The part of a reply that gives the client the project's links and its feed of notices."""

from musterd.boinc.xml_text import element, escape
from musterd.settings import Settings
from musterd_ext.reply_parts import MASTER_URL

POLL_SECONDS = 86400

_PAGES = {
    "Your account": "home.php",
    "Your computers": "hosts_user.php",
    "Your preferences": "prefs.php",
    "Teams": "team.php",
}


def render_links(settings: Settings) -> bytes:
    """With `MASTER_URL` in place of the project's address. News is public, so the feed takes no key."""
    links = [(name, MASTER_URL + page.encode()) for name, page in _PAGES.items()]
    links += [(link.name, escape(link.url)) for link in settings.volunteers.links]
    urls = b"".join(
        b"<gui_url>\n%b%b<url>%b</url>\n</gui_url>\n"
        % (element("name", name), element("description", name), url)
        for name, url in links
    )
    feed = b"<url>%bnotices.php</url>\n<poll_interval>%d</poll_interval>\n" % (MASTER_URL, POLL_SECONDS)
    return b"<gui_urls>\n%b</gui_urls>\n<rss_feeds>\n<rss_feed>\n%b</rss_feed>\n</rss_feeds>\n" % (urls, feed)
