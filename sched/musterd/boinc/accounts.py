"""Account keys and credentials as clients compute them, and the answers to account calls."""

import hashlib
import re
from collections.abc import Iterable
from enum import IntEnum

from musterd.boinc.host_state import md5_hex
from musterd.boinc.xml_text import MESSAGE_LIMIT, element
from musterd.errors import MusterdError
from musterd.settings import Settings

MIN_PASSWORD_LENGTH = 6
MAX_PASSWORD_LENGTH = 1000
MAX_EMAIL_BYTES = 254
MAX_NAME_BYTES = 200

_NOT_XML = dict.fromkeys((0xFFFE, 0xFFFF))
_EMAIL = re.compile(r"[^@\s<>&\"]+@[^@\s<>&\"]+")
_URL = re.compile(r"https?://[^\s/?#]+\S*", re.IGNORECASE)
_COUNTRY = re.compile(r"(?:[^\W\d_]|[ ,.'()&/-]){0,100}")
_LOGIN_HASH = re.compile(r"[0-9a-f]{32}")


class ErrorNumber(IntEnum):
    """BOINC's numbers, which its manager turns into sentences."""

    OTHER = -1
    BAD_XML = -112
    NOT_FOUND = -136
    NOT_UNIQUE = -137
    BAD_KEY = -155
    PROJECT_DOWN = -183
    BAD_NAME = -188
    BAD_EMAIL = -205
    BAD_PASSWORD = -206
    CREATION_DISABLED = -208
    CONSENT_NEEDED = -242


class AccountError(MusterdError):
    def __init__(self, number: ErrorNumber, text: str) -> None:
        super().__init__(text)
        self.number = number


def weak_authenticator(user_id: int, authenticator: str, password_hash: str) -> str:
    """A key that attaches hosts but cannot change the account. Changing the password revokes it."""
    return f"{user_id}_{md5_hex(authenticator + password_hash)}"


def login_hash(password: str, email: str) -> str:
    """What clients send in place of a password."""
    return hashlib.md5(password.encode(errors="surrogateescape") + email.encode().lower()).hexdigest()


def clean_email(text: str) -> str:
    email = text.strip().lower()
    if not (_fits(email, MAX_EMAIL_BYTES) and _EMAIL.fullmatch(email)):
        raise AccountError(ErrorNumber.BAD_EMAIL, "the email address must look like name@example.org")
    return email


def clean_name(text: str, what: str) -> str:
    name = " ".join(text.split())
    if not (name and _fits(name, MAX_NAME_BYTES)):
        raise AccountError(
            ErrorNumber.BAD_NAME, f"the {what} must be 1 to {MAX_NAME_BYTES} bytes of printable text"
        )
    return name


def clean_url(text: str) -> str:
    """It may be empty. People leave out the scheme."""
    url = text.strip()
    if url and "://" not in url:
        url = f"https://{url}"
    if url and not (_fits(url, MAX_NAME_BYTES) and _URL.fullmatch(url)):
        raise AccountError(ErrorNumber.OTHER, "a web address must look like https://example.org/")
    return url


def clean_country(text: str) -> str:
    if not _COUNTRY.fullmatch(country := " ".join(text.split())):
        raise AccountError(ErrorNumber.OTHER, "the country must be a name, such as New Zealand")
    return country


def check_new_password(password: str) -> str:
    if not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
        raise AccountError(
            ErrorNumber.BAD_PASSWORD,
            f"a password needs {MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH:,} characters",
        )
    return password


def public_name(name: str, user_id: int, email: str) -> str:
    """A name may be published, so it never shows the email address."""
    return name if name and email not in name.lower() else f"Volunteer {user_id}"


def clean_login_hash(text: str) -> str:
    if not _LOGIN_HASH.fullmatch(text.lower()):
        raise AccountError(ErrorNumber.BAD_PASSWORD, "passwd_hash must be 32 hex digits")
    return text.lower()


def elements(values: Iterable[tuple[str, object]]) -> bytes:
    """An element for each value that is not None."""
    return b"".join(
        element(tag, f"{value:f}" if isinstance(value, float) else str(value).translate(_NOT_XML), None)
        for tag, value in values
        if value is not None
    )


def enclosed(tag: str, *content: bytes) -> bytes:
    return b"<%b>\n%b</%b>\n" % (tag.encode(), b"".join(content), tag.encode())


def account_reply(authenticator: str | None) -> bytes:
    """Without a key, it says only that the account exists."""
    content = b"<success/>\n" if authenticator is None else element("authenticator", authenticator)
    return b"<account_out>\n%b</account_out>\n" % content


def error_reply(error: AccountError) -> bytes:
    message = element("error_msg", str(error), MESSAGE_LIMIT)
    return b"<error>\n<error_num>%d</error_num>\n%b</error>\n" % (error.number, message)


def project_config(
    settings: Settings, master_url: str, platforms: list[tuple[str, str]], terms_html: str
) -> bytes:
    """`platforms` pairs each platform with a plan class, which may be empty."""
    volunteers = settings.volunteers
    # Clients send no invitation code.
    not_here = volunteers.disable_account_creation_rpc or bool(volunteers.invite_codes)
    is_closed = settings.server.disable_account_creation or (not_here and volunteers.no_web_account_creation)
    lines = [
        b"<project_config>\n",
        element("name", settings.server.long_name),
        element("master_url", master_url),
        element("web_rpc_url_base", master_url),
        element("min_passwd_length", str(MIN_PASSWORD_LENGTH)),
        element("server_version", "8.3.0"),
        b"<account_creation_disabled/>\n" if is_closed else b"",
        b"<client_account_creation_disabled/>\n" if not_here else b"",
        b"<invite_code_required/>\n" if volunteers.invite_codes else b"",
        elements([("terms_of_use", terms_html or None)]),
        b"<platforms>\n",
    ]
    for platform, plan_class in platforms:
        lines += b"<platform>\n", element("platform_name", platform)
        lines += element("plan_class", plan_class) if plan_class else b"", b"</platform>\n"
    return b"".join([*lines, b"</platforms>\n</project_config>\n"])


def _fits(text: str, max_bytes: int) -> bool:
    return text.isprintable() and len(text.encode()) <= max_bytes
