"""Account keys and credentials as clients compute them, and the answers to account calls."""

import hashlib
import re
from enum import IntEnum

from musterd.boinc.host_state import md5_hex
from musterd.boinc.xml_text import MESSAGE_LIMIT, element
from musterd.errors import MusterdError

MIN_PASSWORD_LENGTH = 6
MAX_EMAIL_BYTES = 254
MAX_NAME_BYTES = 200

_EMAIL = re.compile(r"[^@\s<>&\"]+@[^@\s<>&\"]+")
_LOGIN_HASH = re.compile(r"[0-9a-f]{32}")


class ErrorNumber(IntEnum):
    """BOINC's numbers, which its manager turns into sentences."""

    UNKNOWN_ACCOUNT = -136
    EMAIL_TAKEN = -137
    PROJECT_DOWN = -183
    BAD_NAME = -188
    BAD_EMAIL = -205
    BAD_PASSWORD = -206
    CREATION_DISABLED = -208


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


def public_name(name: str, user_id: int, email: str) -> str:
    """A name may be published, so it never shows the email address."""
    return name if name and email not in name.lower() else f"Volunteer {user_id}"


def clean_login_hash(text: str) -> str:
    if not _LOGIN_HASH.fullmatch(text.lower()):
        raise AccountError(ErrorNumber.BAD_PASSWORD, "passwd_hash must be 32 hex digits")
    return text.lower()


def account_reply(authenticator: str | None) -> bytes:
    """Without a key, it says only that the account exists."""
    content = b"<success/>\n" if authenticator is None else element("authenticator", authenticator)
    return b"<account_out>\n%b</account_out>\n" % content


def error_reply(error: AccountError) -> bytes:
    message = element("error_msg", str(error), MESSAGE_LIMIT)
    return b"<error>\n<error_num>%d</error_num>\n%b</error>\n" % (error.number, message)


def project_config(name: str, master_url: str, platforms: list[tuple[str, str]], *, is_open: bool) -> bytes:
    """`platforms` pairs each platform with a plan class, which may be empty."""
    lines = [
        b"<project_config>\n",
        element("name", name),
        element("master_url", master_url),
        element("web_rpc_url_base", master_url),
        element("min_passwd_length", str(MIN_PASSWORD_LENGTH)),
        b"" if is_open else b"<account_creation_disabled/>\n",
        b"<platforms>\n",
    ]
    for platform, plan_class in platforms:
        lines += b"<platform>\n", element("platform_name", platform)
        lines += element("plan_class", plan_class) if plan_class else b"", b"</platform>\n"
    return b"".join([*lines, b"</platforms>\n</project_config>\n"])


def _fits(text: str, max_bytes: int) -> bool:
    return text.isprintable() and len(text.encode()) <= max_bytes
