"""Sign-up, the public pages and mail."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class Link(Struct, frozen=True, forbid_unknown_fields=True):
    """One entry of `links`."""

    name: Annotated[str, Meta(min_length=1, max_length=40)]
    url: Annotated[str, Meta(pattern=r"\Ahttps?://[!-~]+\Z", max_length=200)]


class VolunteerSettings(Struct, frozen=True, kw_only=True):
    disable_account_creation_rpc: bool = False  # Accounts cannot be made from a client or an account manager.
    no_web_account_creation: bool = False  # Accounts cannot be made on the project's pages.
    invite_codes: tuple[Annotated[str, Meta(pattern=r"\S")], ...] = ()  # Signing up takes one of these.
    account_creation_rpc_require_consent: bool = False  # Refuse clients that do not show the terms of use.
    disable_team_creation: bool = False  # Only the operator makes teams.
    require_login: bool = False  # Only those who have signed in see leader boards, teams and users.
    links: Annotated[tuple[Link, ...], Meta(max_length=10)] = ()
    """Shown on the pages and in clients, as `[{name = "Forum", url = "https://example.org/forum"}]`."""

    smtp_host: str = ""  # The server that sends mail to volunteers. It needs `master_url` and `mail_from`.
    smtp_port: Annotated[int, Meta(ge=0, le=65535)] = 0  # 0 is 587 for `starttls`, 465 for `tls`, else 25.
    smtp_security: Literal["starttls", "tls", "none"] = "starttls"  # The certificate is always checked.
    smtp_user: str = ""  # Without it, musterd does not log in.
    smtp_password: str = ""  # The password of `smtp_user`.
    mail_from: Annotated[str, Meta(pattern=r"\A([\w.+-]+@[\w.-]+)?\Z")] = ""  # The sender's bare address.
