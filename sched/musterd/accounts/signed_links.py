"""The links that are mailed to volunteers. Nothing is stored: using one changes what it was made for."""

import hashlib
from typing import Literal

from itsdangerous import BadData, URLSafeSerializer

from musterd.accounts.api_tokens import secret_digest
from musterd.accounts.users import Account, account_by_id, find_account
from musterd.clock import DAY, HOUR
from musterd.db.connections import Connection
from musterd.errors import MusterdError
from musterd.project.keys import Keys

Purpose = Literal["confirm_sign_up", "reset_password", "confirm_email", "confirm_deletion"]
"""Also the name of the page that the link opens."""

MAILED_SECONDS = 2 * HOUR
ISSUED_SECONDS = DAY
"""For a link that the operator has to pass on."""


class SpentLink(MusterdError):
    def __init__(self) -> None:
        super().__init__("this link has expired, has been used or is incomplete; ask for a new one")


def _signer(keys: Keys, purpose: Purpose) -> URLSafeSerializer:
    return URLSafeSerializer(
        keys.upload_secret, salt=purpose, signer_kwargs={"digest_method": hashlib.sha256}
    )


def _stamp(account: Account | None) -> str:
    state = account and f"{account.authenticator} {account.email} {account.password_hash}"
    return secret_digest(state).hex()[:24] if state else ""


def make_link(keys: Keys, purpose: Purpose, account: Account | None, ends_at: float, email: str = "") -> str:
    """Relative to the master URL. `email` is a new address that the link confirms."""
    token = _signer(keys, purpose).dumps([int(ends_at), account and account.id, _stamp(account), email])
    return f"{purpose}.php?token={token}"


async def open_link(
    connection: Connection, keys: Keys, purpose: Purpose, token: str, now: float
) -> tuple[Account | None, str]:
    """The account and the address that `make_link` was given."""
    try:
        ends_at, user_id, stamp, email = _signer(keys, purpose).loads(token)
    except BadData:
        raise SpentLink from None
    account = await account_by_id(connection, user_id) if user_id else None
    if now >= ends_at or stamp != _stamp(account) or (email and await find_account(connection, email)):
        raise SpentLink
    return account, email
